package pool

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	storage "k8s.io/api/storage/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lund-storage/lund/contrib/kubernetes/pv"
)

const countInterval = 30 * time.Second

// Count keeps the gauge of each class's LUNs until ctx ends. A class whose pool cannot be seen has none.
// A scrape could not wait for a survey.
func (p *Provisioner) Count(ctx context.Context, registry prometheus.Registerer) {
	luns := prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "lund_pool_luns",
		Help: "LUNs in the range of a StorageClass that are free, used by a PersistentVolume, or unusable.",
	}, []string{"class", "state"})
	registry.MustRegister(luns)
	for ticks := time.Tick(countInterval); ctx.Err() == nil; {
		stocks := p.stockOfEachClass(ctx)
		luns.Reset()
		for class, s := range stocks {
			luns.WithLabelValues(class, "free").Set(float64(len(s.free)))
			luns.WithLabelValues(class, "used").Set(float64(s.used))
			luns.WithLabelValues(class, "unusable").Set(float64(len(s.unusable)))
		}
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
}

func (p *Provisioner) stockOfEachClass(ctx context.Context) map[string]stock {
	ctx, cancel := context.WithTimeout(ctx, 2*surveyTimeout)
	defer cancel()
	classes, err := p.Kube.StorageV1().StorageClasses().List(ctx, meta.ListOptions{})
	if err != nil {
		p.Log.Warn("cannot list the classes", "error", err)
		return nil
	}
	stocks := map[string]stock{}
	for _, given := range classes.Items {
		if given.Provisioner != pv.Driver {
			continue
		}
		s, err := p.stockOf(ctx, &given)
		if err != nil {
			p.Log.Warn("cannot count a pool's LUNs", "class", given.Name, "error", err)
			continue
		}
		stocks[given.Name] = s
	}
	return stocks
}

func (p *Provisioner) stockOf(ctx context.Context, given *storage.StorageClass) (stock, error) {
	c, err := parseClass(given)
	if err != nil {
		return stock{}, err
	}
	endTurn, err := p.turn.Lock(ctx, struct{}{})
	if err != nil {
		return stock{}, err
	}
	defer endTurn()
	return p.takeStock(ctx, c, surveyForMetrics)
}
