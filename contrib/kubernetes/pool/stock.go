package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lund-storage/lund/contrib/kubernetes/pv"
	"github.com/lund-storage/lund/dbus/client"
)

// A survey logs in and reads every LUN, so its result is used for a while.
const (
	surveyForClaims  = 30 * time.Second
	surveyForMetrics = 5 * time.Minute
	surveyTimeout    = 5 * time.Minute
)

// survey is what the target of a class has said.
type survey struct {
	class  types.UID
	target string
	luns   []client.LUN
	at     time.Time
}

// stock is the LUNs of a class, by what can be done with them.
type stock struct {
	free           []client.LUN // the smallest first
	used, unusable int
	volumes        []core.PersistentVolume // all of the cluster's
}

// takeStock needs the turn.
func (p *Provisioner) takeStock(ctx context.Context, c class, maxAge time.Duration) (s stock, _ error) {
	found, err := p.survey(ctx, c, maxAge)
	if err != nil {
		return s, err
	}
	volumes, err := p.Kube.CoreV1().PersistentVolumes().List(ctx, meta.ListOptions{})
	if err != nil {
		return s, err
	}
	s.volumes = volumes.Items
	wiped, err := p.wiped(ctx)
	if err != nil {
		return s, err
	}
	named := disksOfAll(s.volumes)
	for _, lun := range found.luns {
		lastTenant, isWiped := wiped[nameFor(lun.WWID)]
		// A parked reservation does not say whose data it guards, and a few samples cannot show that a raw device is empty.
		isUnclaimed := lun.Holder == "" || (lun.Parked && isWiped)
		i := slices.IndexFunc(named, func(d disk) bool { return d.is(found.target, lun) })
		switch {
		case !c.has(lun.LUN):
		case i >= 0:
			s.used++
			if isWiped && named[i].volume.UID != lastTenant {
				err = errors.Join(err, p.forgetWipe(ctx, nameFor(lun.WWID)))
			}
		case lun.Content == "blank" && lun.Problem == "" && lun.Volume == "" && isUnclaimed:
			s.free = append(s.free, lun)
		default:
			s.unusable++
		}
	}
	slices.SortFunc(s.free, func(a, b client.LUN) int { return cmp.Or(cmp.Compare(a.Size, b.Size), cmp.Compare(a.LUN, b.LUN)) })
	return s, err
}

func (s stock) hasServed(claim *core.PersistentVolumeClaim) bool {
	return slices.ContainsFunc(s.volumes, func(v core.PersistentVolume) bool { return v.Spec.ClaimRef != nil && v.Spec.ClaimRef.UID == claim.UID })
}

func (p *Provisioner) survey(ctx context.Context, c class, maxAge time.Duration) (survey, error) {
	last := p.surveys[c.Name]
	if last.class == c.UID && time.Since(last.at) < maxAge {
		return last, nil
	}
	secret, err := pv.ReadSecret(ctx, p.Kube, c.secret)
	if err != nil {
		return survey{}, err
	}
	v, err := c.check(secret)
	if err != nil {
		return survey{}, err
	}
	luns, err := p.listLUNs(ctx, c, v)
	if err != nil {
		return survey{}, fmt.Errorf("cannot see the pool: %w", err)
	}
	if p.surveys == nil {
		p.surveys = map[string]survey{}
	}
	p.surveys[c.Name] = survey{c.UID, v.Target, luns, time.Now()}
	return p.surveys[c.Name], nil
}

// listLUNs asks at further portals while a LUN cannot be read, as on a controller that is on standby for it.
func (p *Provisioner) listLUNs(ctx context.Context, c class, v pv.Volume) ([]client.LUN, error) {
	options := client.DiscoverOptions{CHAP: v.CHAP, InitiatorName: v.InitiatorName, Timeout: new(surveyTimeout)}
	if len(v.Interfaces) > 0 {
		options.Interface = v.Interfaces[0]
	}
	luns, err := p.Lund.LUNs(ctx, client.Target{Name: v.Target, Portals: v.Portals}, options)
	isUnread := func(lun client.LUN) bool { return c.has(lun.LUN) && lun.Problem != "" }
	for _, portal := range v.Portals[1:] {
		if !slices.ContainsFunc(luns, isUnread) {
			break
		}
		there, _ := p.Lund.LUNs(ctx, client.Target{Name: v.Target, Portals: []string{portal}}, options) // or else they stay unread
		for i, lun := range luns {
			j := slices.IndexFunc(there, func(other client.LUN) bool { return other.LUN == lun.LUN && other.WWID == lun.WWID })
			if isUnread(lun) && j >= 0 {
				luns[i] = there[j]
			}
		}
	}
	return luns, err
}

// strike keeps the surveys from showing a disk as blank any longer. It needs the turn.
func (p *Provisioner) strike(wwid string) {
	for _, s := range p.surveys {
		for i, lun := range s.luns {
			if lun.WWID == wwid {
				s.luns[i].Content = ""
			}
		}
	}
}
