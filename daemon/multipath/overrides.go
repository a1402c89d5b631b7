package multipath

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/sysfs"
)

// When a disk returns to a map whose settings multipathd has lost, the map gets the array's defaults, which may not
// queue at all. Only the host-wide overrides section outranks those. The drop-in therefore has that section while one of
// lund's maps has no working path, so that the reconfigure or restart that loses the settings also loads it.
// Entries in the multipaths section outrank it in turn, and keep the no_path_retry of the host's other maps.

const (
	// overrideRetry is the section's no_path_retry. It outlasts any wait for a reconfigure, and is unusual enough for lund to recognise.
	overrideRetry = "99999"
	// overriddenCountdown is the number of retries left above which a countdown is taken to have begun there.
	overriddenCountdown = 50000
)

func hasOverrides(config Config) bool {
	return config.inSection("overrides", "no_path_retry") == overrideRetry
}

// overrides is the part of the drop-in that is there only in an outage.
type overrides struct {
	inOutage  bool              // one of lund's maps has no working path
	otherMaps map[string]string // no_path_retry by WWID, for the maps that are not lund's
}

// retriesOfOtherMaps keeps the last known value for a map that does not show its own.
func retriesOfOtherMaps(listed map[string]mapQueueing, lastKnown map[string]string, polling time.Duration) map[string]string {
	retries := map[string]string{}
	for wwid, seen := range listed {
		retry := lastKnown[wwid]
		// A map that lacks a value may only have lost its settings, and must not be told to fail I/O for that.
		mayHaveLostSettings := seen.unset && (seen.queues || retry != "")
		showsOwnValue := seen.hasPath && !seen.inOutage && !seen.overridden && !mayHaveLostSettings
		if showsOwnValue {
			retry = noPathRetry(seen.rideOut, polling)
		}
		if retry != "" && sysfs.PlainWord(wwid) {
			retries[wwid] = retry
		}
	}
	return retries
}

// renderOverrides returns "" outside an outage, and if the administrator has chosen a no_path_retry.
func (d *dropIn) renderOverrides(own map[string]string, theirs administratorFiles) string {
	if !d.overrides.inOutage || len(own) == 0 || theirs.set("no_path_retry") {
		return ""
	}
	var b strings.Builder
	b.WriteString("# A volume has no working path. Its map must still queue if multipathd loses the entry above.\n")
	fmt.Fprintf(&b, "overrides {\n\tno_path_retry %s\n", overrideRetry)
	if !theirs.set("flush_on_last_del") {
		fmt.Fprintf(&b, "\tflush_on_last_del %s\n", d.keepQueueing)
	}
	b.WriteString("}\n# These maps are not lund's, and keep the values that they had.\nmultipaths {\n")
	for _, wwid := range slices.Sorted(maps.Keys(d.overrides.otherMaps)) {
		if own[wwid] == "" {
			b.WriteString(renderEntry(wwid, "no_path_retry "+d.overrides.otherMaps[wwid]))
		}
	}
	b.WriteString("}\n")
	return b.String()
}

// hasOutage needs r.mu.
func (r *rideOuts) hasOutage() bool {
	for _, q := range r.requests {
		if q.outage.now != noOutage {
			return true
		}
	}
	return false
}

func (r *rideOuts) hasLostSettings() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, q := range r.requests {
		if q.outage.settingsLostIn != noOutage {
			return true
		}
	}
	return false
}

// overridesChange follows the loading or unloading of the overrides. Only run touches it.
type overridesChange struct {
	request               // counts the reconfigures
	inFile      bool      // in the last pass
	withdrawnAt time.Time // when they left the file, or when this process started
}

// reviewOverrides asks for a reconfigure only where none that was due anyway has done the job. Unloading
// waits, so that it does not compete with the paths that are still returning.
func (r *rideOuts) reviewOverrides(loaded bool) need {
	change, inFile := &r.overrides, r.file.hasOverrides()
	if inFile != change.inFile {
		*change = overridesChange{inFile: inFile, withdrawnAt: time.Now()}
	}
	mustLoad := inFile && !loaded && r.hasLostSettings()
	mustUnload := !inFile && loaded && time.Since(change.withdrawnAt) >= unloadDelay
	if !mustLoad && !mustUnload {
		change.request = request{}
		return needsNothing
	}
	return change.afterDisagreement(false, true)
}
