package main

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/client"
)

func (a *app) heading(v client.Volume) string {
	return fmt.Sprintf("%s: %s, %s, %s\n", clean(v.Name), clean(string(v.State)), a.paint(concernOf(v), clean(string(v.Health))), pathsPhrase(v))
}

// pathsPhrase is such as "1/1 paths, 1 drained".
func pathsPhrase(v client.Volume) string {
	phrase := pathCount(v) + " paths"
	if drainedPaths(v) > 0 {
		phrase += fmt.Sprintf(", %d drained", drainedPaths(v))
	}
	return phrase
}

func (a *app) formatOverview(volumes []client.Volume, now time.Time) string {
	var parts []string
	for _, v := range volumes {
		text := a.heading(v)
		// The tree tells of paths.
		if v.Reason != "" && (v.Health != client.HealthDegraded || v.PathsUp == v.PathsWanted) {
			text += wrap("  ", v.Reason, a.width)
		}
		parts = append(parts, text+a.formatPaths(v, now))
	}
	return strings.Join(parts, "\n") + listed(len(volumes), "volume")
}

func (a *app) formatVolume(v client.Volume, now time.Time) string {
	var b strings.Builder
	b.WriteString(a.heading(v))
	field := func(name, value string) {
		if value != "" {
			b.WriteString(wrap(fmt.Sprintf("%10s: ", name), value, a.width))
		}
	}
	field("Reason", reasonOf(v))
	field("Device", v.Device)
	if v.Size > 0 {
		field("Size", fmt.Sprintf("%s (%d bytes)", formatSize(v.Size), v.Size))
	}
	field("WWID", v.WWID)
	if len(v.Paths) == 0 {
		field("Target", fmt.Sprintf("%s LUN %d", v.Target, v.LUN))
		field("Portals", strings.Join(v.Portals, " "))
	}
	if v.Discover {
		field("Discover", "yes, from "+strings.Join(v.Portals, " "))
	}
	field("Read-only", yesNo(v.ReadOnly))
	field("Exclusive", yesNo(v.Exclusive))
	field("Holder", v.Holder)
	field("Keys", strings.Join(v.Keys, " "))
	if v.Encrypted {
		field("Encrypted", "yes")
	}
	if v.ActivateLVM {
		field("LVM", "activated with the volume")
	}
	field("Persistent", yesNo(v.Persistent))
	if v.Declared {
		field("Declared", "in /etc/lund/volumes.d")
	}
	field("Interfaces", strings.Join(v.Interfaces, " "))
	field("Initiator", v.InitiatorName)
	field("CHAP user", v.CHAPUser)
	field("Ride-out", fmt.Sprintf("%s (in force: %s)", v.RideOut, cmp.Or(v.RideOutInForce, "unknown")))
	for _, key := range slices.Sorted(maps.Keys(v.Labels)) {
		field("Label", key+"="+v.Labels[key])
	}
	for _, m := range v.Mounts {
		field("Mount", m.Directory+" "+mountSummary(m))
	}
	if v.AutoRecover {
		field("Recover", "by itself, if the filesystem dies")
	}
	if v.AutoDetach {
		field("Detach", "when the last mount goes")
	}
	if len(v.Paths) > 0 {
		b.WriteString("\n" + a.formatPaths(v, now))
	}
	return b.String()
}

// formatPaths draws each target and LUN, and under it the portals that lead there.
func (a *app) formatPaths(v client.Volume, now time.Time) string {
	if len(v.Paths) == 0 {
		return ""
	}
	var rows [][]string
	var luns []string
	for _, path := range v.Paths {
		name, age := viaInterface(path.Portal, path.Interface), ""
		if !path.Since.IsZero() {
			age = "for " + formatSpan(now.Sub(path.Since))
		}
		rows = append(rows, []string{name, string(path.State), age, path.Disk})
		luns = append(luns, fmt.Sprintf("%s LUN %d", path.Target, path.LUN))
	}
	const stateColumn, indent = 1, "  "
	lines := paintedTable(rows, math.MaxInt, func(row, column int, cell string) string {
		if column != stateColumn {
			return cell
		}
		return a.paint(pathConcern(v.Paths[row].State), cell)
	})
	var b strings.Builder
	for _, lun := range volume.Unique(luns) {
		b.WriteString(wrap(indent, lun, a.width))
		for i, path := range v.Paths {
			if luns[i] != lun {
				continue
			}
			first, rest := a.branch(!slices.Contains(luns[i+1:], lun))
			b.WriteString(indent + first + lines[i])
			for _, note := range pathNotes(path, now) {
				b.WriteString(wrapUnder(indent+rest+"  ", indent+rest+"  ", note, a.width))
			}
		}
	}
	return b.String()
}

func pathConcern(state client.PathState) concern {
	return map[client.PathState]concern{
		client.PathUp: fine, client.PathStandby: fine, client.PathConnecting: warning, client.PathFlapping: warning, client.PathDown: critical,
	}[state]
}

func pathNotes(path client.Path, now time.Time) []string {
	var notes []string
	if path.CurrentPortal != "" && path.CurrentPortal != path.Portal {
		notes = append(notes, "connected to "+path.CurrentPortal)
	}
	if path.SlowRoundTrip > 0 {
		notes = append(notes, slowNote(path))
	}
	if path.LastError != "" && pathConcern(path.State) <= fine {
		notes = append(notes, "earlier: "+path.LastError)
	} else if path.LastError != "" {
		notes = append(notes, "last error: "+path.LastError)
	}
	if !path.NextTry.IsZero() {
		notes = append(notes, "next try in "+formatSpan(path.NextTry.Sub(now)))
	}
	return notes
}

func slowNote(path client.Path) string {
	return fmt.Sprintf("slow: a command takes %s, far longer than on another path", path.SlowRoundTrip)
}

// reasonOf leaves out the count of paths, which stands beside the reason wherever lunctl shows that.
func reasonOf(v client.Volume) string {
	return strings.TrimPrefix(v.Reason, fmt.Sprintf("%d of %d paths work: ", v.PathsUp, v.PathsWanted))
}
