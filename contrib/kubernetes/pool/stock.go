package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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

const luksHeaderSize = 16 << 20

// survey is what the target of a class has said.
type survey struct {
	class       types.UID
	target      string
	luns        []client.LUN // with the sizes that a pod would get
	isEncrypted bool
	at          time.Time
}

// stock is the LUNs of a class, by what can be done with them.
type stock struct {
	free        []client.LUN // the smallest first
	used        int
	unusable    []string                // each with the reason
	volumes     []core.PersistentVolume // all of the cluster's
	isEncrypted bool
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
	s.volumes, s.isEncrypted = volumes.Items, found.isEncrypted
	histories, err := p.histories(ctx)
	if err != nil {
		return s, err
	}
	named := disksOfAll(s.volumes)
	for _, lun := range found.luns {
		if !c.has(lun.LUN) {
			continue
		}
		name := nameFor(lun.WWID)
		past := histories[name]
		obstacle := obstacleTo(lun, past)
		i := slices.IndexFunc(named, func(d disk) bool { return d.is(found.target, lun) })
		switch {
		case i >= 0:
			s.used++
			// The volume was written by hand, or a leader has died just after making it.
			isUnrecorded := lun.WWID != "" && past.state != used && past.tenant != named[i].volume.UID
			if isUnrecorded {
				err = errors.Join(err, p.record(ctx, name, history{used, named[i].volume.UID}))
			}
		case obstacle == "":
			s.free = append(s.free, lun)
		default:
			s.unusable = append(s.unusable, fmt.Sprint("LUN ", lun.LUN, " ", obstacle))
		}
	}
	slices.SortFunc(s.free, func(a, b client.LUN) int { return cmp.Or(cmp.Compare(a.Size, b.Size), cmp.Compare(a.LUN, b.LUN)) })
	return s, err
}

// obstacleTo says why a LUN that no PersistentVolume names is not free, or is "".
func obstacleTo(lun client.LUN, past history) string {
	switch {
	case lun.Problem != "":
		return "cannot be read"
	case past.state == used:
		return "has had a volume, and was not wiped (ConfigMap " + nameFor(lun.WWID) + ")"
	case lun.Content != "blank":
		return "holds data"
	case lun.Volume != "":
		return "is attached"
	case lun.Holder != "" && (!lun.Parked || past.state != wiped): // a parked reservation does not say whose data it guards
		return "is reserved"
	}
	return ""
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
	if apierrors.IsForbidden(err) {
		return survey{}, fmt.Errorf("%w; check the Secret's name, and that a Role lets the provisioner get it", err)
	}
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
	p.lead.note(nil)
	isEncrypted := v.Passphrase != ""
	if isEncrypted {
		for i := range luns {
			luns[i].Size -= min(luns[i].Size, luksHeaderSize)
		}
	}
	if p.surveys == nil {
		p.surveys = map[string]survey{}
	}
	p.surveys[c.Name] = survey{c.UID, v.Target, luns, isEncrypted, time.Now()}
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
