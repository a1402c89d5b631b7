package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/lund-storage/lund/daemon/config"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// knowledge is what lund would read at its start.
type knowledge struct {
	volumes      []knownVolume
	declared     int
	replacements map[volume.Portal]volume.Portal
	problems     []error // of the configuration
	unreadable   []records.Unreadable
	storeErr     error
}

type knownVolume struct {
	volume.Spec
	dormant bool
}

func (m Machine) learn() (k knowledge) {
	dir := m.path(config.Dir)
	settings, err := config.Read(config.SettingsFile(dir))
	declared, problems := config.Volumes(config.VolumesDir(dir), settings.Defaults)
	k.problems = problems
	if err != nil {
		k.problems = append([]error{err}, problems...)
	}
	k.replacements, k.declared = settings.Replacements, len(declared.Specs)
	stored, unreadable, err := records.Peek(m.path(records.Dir), m.path(records.PendingDir))
	k.unreadable, k.storeErr = unreadable, err
	k.problems = append(k.problems, config.Refusals(declared, stored)...)
	recorded := map[string]bool{}
	for _, rec := range stored {
		if !rec.Probe {
			spec := rec.Spec
			spec.WWID = rec.LUN.WWID
			spec.Portals = slices.Concat(spec.Portals, rec.LUN.Discovered)
			recorded[spec.Name] = true
			k.volumes = append(k.volumes, knownVolume{spec, rec.Phase == records.Dormant})
		}
	}
	for _, spec := range declared.Specs {
		if !recorded[spec.Name] {
			k.volumes = append(k.volumes, knownVolume{Spec: spec})
		}
	}
	return k
}

func (e *exam) configuration(context.Context) string {
	for _, err := range e.known().problems {
		e.report(badConfig, err)
	}
	return "it is right, and declares " + count(e.known().declared, "volume")
}

func (e *exam) records(context.Context) string {
	k := e.known()
	if k.storeErr != nil {
		e.report(cannotLook, k.storeErr)
	}
	for _, u := range k.unreadable {
		switch {
		case u.Newer:
			e.report(newerRecord, u.Path)
		case u.ReadFailed:
			e.report(unreadRecord, u.Path, u.Err)
		default:
			e.report(damagedRecord, u.Path)
		}
	}
	if !e.HasRoom(e.path(records.Dir)) {
		e.report(stateFull, records.Dir)
	}
	return "all can be read, and there is room for more"
}

// way is a portal by one interface.
type way struct {
	portal volume.Portal
	iface  string
}

func (w way) String() string {
	if w.iface == "" {
		return w.portal.String()
	}
	return w.portal.String() + " via " + w.iface
}

func (k knowledge) waysTo(v knownVolume) (ways []way) {
	ifaces := v.Interfaces
	if len(ifaces) == 0 {
		ifaces = []string{""}
	}
	for _, p := range v.Paths() {
		for _, iface := range ifaces {
			ways = append(ways, way{cmp.Or(k.replacements[p.Portal], p.Portal), iface})
		}
	}
	return volume.Unique(ways)
}

func (e *exam) portals(ctx context.Context) string {
	k := e.known()
	var ways []way
	users := map[way][]string{}
	for _, v := range k.volumes {
		for _, w := range k.waysTo(v) {
			users[w] = append(users[w], v.Name)
			if len(users[w]) == 1 {
				ways = append(ways, w)
			}
		}
	}
	// A silent portal takes 3 s, so all are tried together, as far as descriptors allow.
	errs, turns := make([]error, len(ways)), make(chan struct{}, 256)
	var tries sync.WaitGroup
	for i, w := range ways {
		turns <- struct{}{}
		tries.Go(func() {
			errs[i] = e.Reach(ctx, w.portal, w.iface)
			<-turns
		})
	}
	tries.Wait()
	answers := map[way]bool{}
	for i, w := range ways {
		answers[w] = errs[i] == nil
		if !answers[w] {
			e.report(portalDown, w, some(users[w]), errs[i])
		}
	}
	var cutOff []string
	for _, v := range k.volumes {
		if !v.dormant && !slices.ContainsFunc(k.waysTo(v), func(w way) bool { return answers[w] }) {
			cutOff = append(cutOff, v.Name)
		}
	}
	if len(cutOff) > 0 {
		e.report(noPortal, some(cutOff))
	}
	if len(ways) == 0 {
		return "there are no volumes"
	}
	return fmt.Sprintf("%s of %s, and each answers", count(len(ways), "portal"), count(len(k.volumes), "volume"))
}

func some(names []string) string {
	const most = 3
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
