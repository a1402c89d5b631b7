package pool

import (
	"context"
	"errors"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v13/controller"

	"github.com/lund-storage/lund/contrib/kubernetes/internal/api"
	"github.com/lund-storage/lund/contrib/kubernetes/pv"
	"github.com/lund-storage/lund/daemon/blocking"
)

// longestPause is how soon a waiting claim finds a LUN that has been added.
const longestPause = 30 * time.Second

// Run stands for election, and serves claims while it leads. The process must end when Run returns,
// which it does with an error if it cannot reach the array. The controller ends the process itself if it loses the lead.
func (p *Provisioner) Run(ctx context.Context) error {
	// The controller would put its finalizer on the driver's hand-written volumes too.
	own := coreinformers.NewFilteredPersistentVolumeInformer(p.Kube, controller.DefaultResyncPeriod, nil, func(o *meta.ListOptions) { o.LabelSelector = madeLabel })
	go own.RunWithContext(ctx)
	c := controller.NewProvisionController(ctx, p.Kube, pv.Driver, p,
		controller.LeaderElectionNamespace(api.Namespace),
		controller.VolumesInformer(own),
		controller.AddFinalizer(true),
		controller.RateLimiter(workqueue.NewTypedItemExponentialFailureRateLimiter[string](time.Second, longestPause)),
		controller.FailedProvisionThreshold(0), // which is never to give up
		controller.FailedDeleteThreshold(0),
		controller.ProvisionTimeout(2*surveyTimeout),
	)
	// It would take the end of its context for a lost lead, and exit with a failure.
	go c.Run(context.WithoutCancel(ctx))
	for blocking.Sleep(ctx, time.Second) == nil {
		if p.lead.isInVain() {
			return errors.New("this host cannot reach the array, so it leaves the lead to another")
		}
	}
	return nil
}
