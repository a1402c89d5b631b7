package multipath

import (
	"fmt"
	"time"

	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// When a disk returns to a map whose settings multipathd has lost, the map gets the array's defaults, which may not
// queue at all. Only the host-wide overrides section outranks those. The drop-in therefore has that section while one of
// lund's maps has no working path, so that the reconfigure or restart that loses the settings also loads it.
// Entries in the multipaths section outrank it in turn, and keep the no_path_retry of the host's other maps.

const (
	// overrideRetry is the section's no_path_retry. It outlasts any wait for a reconfigure, and is unusual enough for lund to recognise.
	overrideRetry = "99999"
	// overriddenCountdown recognises it in an outage, when multipathd shows only what is left: a map with more retries left has it.
	overriddenCountdown = 90000
)

func hasOverrides(config Config) bool {
	return config.inSection("overrides", "no_path_retry") == overrideRetry
}

// overrides is the part of the drop-in that is there only in an outage.
type overrides struct {
	inOutage  bool              // one of lund's maps has no working path
	keptUntil time.Time         // a new process keeps the section until it has had time to look at every map
	otherMaps map[string]string // no_path_retry by WWID, for the maps that are not lund's
}

// areDue reports whether the drop-in is to have the section. An administrator's no_path_retry is left alone.
func (o overrides) areDue(theirs administratorFiles) bool {
	return (o.inOutage || time.Now().Before(o.keptUntil)) && !theirs.set("no_path_retry")
}

func (d *dropIn) renderOverrides(theirs administratorFiles) string {
	settings := "\tno_path_retry " + overrideRetry + "\n"
	if !theirs.set("flush_on_last_del") {
		settings += "\tflush_on_last_del " + d.keepQueueing + "\n"
	}
	return fmt.Sprintf("# A volume has no working path. Its map must still queue if multipathd loses its entry above.\n"+
		"# The entries without flush_on_last_del keep the values of maps that are not lund's.\noverrides {\n%s}\n", settings)
}

// WithdrawOverrides takes the section out of the drop-in. It follows Run if lund is not coming back to do so.
// It orders no reconfigure, at which multipathd would forget the settings of a map that has no disk.
func (m *Maps) WithdrawOverrides() error {
	return m.rideOuts.file.edit(func(_ map[string]string, o *overrides) { *o = overrides{} })
}

// retriesOfOtherMaps keeps the last known value for a map that does not show its own.
func (r *rideOuts) retriesOfOtherMaps(listed map[string]mapQueueing, lastKnown map[string]string) map[string]string {
	retries := map[string]string{}
	for wwid, seen := range listed {
		retry := lastKnown[wwid]
		switch {
		case !seen.hasPath, seen.inOutage, seen.overridden:
		case seen.unset && retry != "": // it may only have lost its settings
		case seen.unset && seen.queues && r.overrides.loaded: // the unload may have come just before the listing
		case seen.unset && seen.queues:
			retry = noPathRetry(volume.Forever, r.polling)
		default:
			retry = noPathRetry(seen.rideOut, r.polling)
		}
		if retry != "" && sysfs.PlainWord(wwid) {
			retries[wwid] = retry
		}
	}
	return retries
}

// anyMap needs r.mu.
func (r *rideOuts) anyMap(match func(mapOutage) bool) bool {
	for _, q := range r.requests {
		if match(q.outage) {
			return true
		}
	}
	return false
}

// hasOutage needs r.mu.
func (r *rideOuts) hasOutage() bool {
	return r.anyMap(func(o mapOutage) bool { return o.now != noOutage })
}

func (r *rideOuts) hasLostSettings() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.anyMap(func(o mapOutage) bool { return o.settingsLostIn != noOutage })
}

// overridesProgress follows the section from the file into multipathd, and out again. Only run touches it.
type overridesProgress struct {
	request               // counts the reconfigures
	inFile      bool      // in the last pass
	loaded      bool      // by multipathd's last answer
	withdrawnAt time.Time // when the section left the file, or when this process started
}

// reviewOverrides asks for a reconfigure only where none that was due anyway has done the job. Unloading
// waits, so that it does not compete with the paths that are still returning.
func (r *rideOuts) reviewOverrides() need {
	o, inFile := &r.overrides, r.file.hasOverrides()
	if inFile != o.inFile {
		r.log.Info("changed the overrides in multipathd's drop-in", "present", inFile)
		o.request, o.inFile, o.withdrawnAt = request{}, inFile, time.Now()
	}
	mustLoad := inFile && !o.loaded && r.hasLostSettings()
	mustUnload := !inFile && o.loaded && time.Since(o.withdrawnAt) >= unloadDelay
	if !mustLoad && !mustUnload {
		o.request = request{}
		return needsNothing
	}
	return o.afterDisagreement(false, true)
}
