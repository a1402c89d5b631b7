package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// byUsefulness orders causes by how much they tell a person: the further a path got, the more.
var byUsefulness = []volume.Kind{
	volume.Timeout, volume.Failed, volume.Unreachable, volume.HostNotReady, volume.NoSuchTarget,
	volume.AuthenticationFailed, volume.NoSuchLun, volume.InvalidArgs, volume.Unsupported,
	volume.Busy, volume.Conflict, volume.Reserved, volume.WrongDisk,
}

func moreTelling(a, b error) bool {
	return slices.Index(byUsefulness, volume.KindOf(a)) > slices.Index(byUsefulness, volume.KindOf(b))
}

// failed says that the step failed, and why.
func (o op) failed(err error) string { return "cannot " + string(o) + ": " + o.cause(err) }

// cause is err's text without the step's name, which a timeout carries for where it stands alone.
func (o op) cause(err error) string { return strings.TrimPrefix(err.Error(), "cannot "+string(o)+": ") }

func (p path) String() string {
	if p.Interface != "" {
		return p.Portal.String() + " by " + p.Interface
	}
	return p.Portal.String()
}

// reasons says why each matching path does not work, naming together those that say the same.
func (a *assessment) reasons(match func(path) bool) (text string, cause error) {
	var order []string
	portals := map[string][]string{}
	for i, p := range a.paths {
		d := a.diagnoses[i]
		if d.works || !match(p) {
			continue
		}
		why := "waiting for " + d.waiting
		if d.err != nil {
			why = d.err.Error()
		}
		if moreTelling(d.err, cause) {
			cause = d.err
		}
		if portals[why] == nil {
			order = append(order, why)
		}
		portals[why] = append(portals[why], p.String())
	}
	for i, why := range order {
		order[i] = strings.Join(portals[why], ", ") + ": " + why
	}
	return strings.Join(order, "; "), cause
}

func (a *assessment) pathReasons() string {
	text, _ := a.reasons(func(p path) bool { return p.wanted })
	if text == "" && !a.serving() {
		return "every path is on standby"
	}
	return text
}

// blame is an error of the most telling kind among the matching paths.
func (a *assessment) blame(match func(path) bool, prefix string) error {
	text, cause := a.reasons(match)
	if cause == nil {
		cause = volume.Errorf(volume.Timeout, "no path failed")
	}
	if text == "" {
		text = a.deviceReason()
	}
	return volume.Errorf(volume.KindOf(cause), "%s%s", prefix, text)
}

// explain is the error of an attach that did not get its paths.
func (a *assessment) explain(minPaths int, prefix string) error {
	up := a.countDistinct(func(_ path, d diagnosis) bool { return d.works })
	all := a.countDistinct(func(path, diagnosis) bool { return true })
	switch {
	case up == 0:
		return a.blame(func(path) bool { return true }, prefix)
	case up < minPaths:
		text := fmt.Sprintf("%s%d of %d paths work, and min_paths is %d", prefix, up, all, minPaths)
		return volume.Errorf(volume.TooFewPaths, "%s", strings.TrimSuffix(text+": "+a.pathReasons(), ": "))
	}
	return volume.Errorf(volume.Timeout, "%s%s", prefix, a.deviceReason())
}

// deviceReason says what is wrong above the paths, or "".
func (a *assessment) deviceReason() string {
	for _, op := range []op{opOpenGate, opBar, opProtect, opLink, opResize, opGrowFS, opDiscover} {
		if err := a.attempts.failure(wholeVolume, op).err; err != nil && (op != opDiscover || !a.rec.Established) {
			return op.failed(err)
		}
	}
	switch dev, ok := a.device(); {
	case !ok:
		return "there is no device yet"
	case a.stuck() != "":
		return a.stuck()
	case !a.serving():
		return "no path serves I/O: " + a.pathReasons()
	case !a.usable():
		return "waiting for udev to link " + dev.name
	case a.rec.Spec.Discover && !a.discovered && !a.rec.Established:
		return "waiting for discovery"
	case a.rec.Phase == records.Attaching && a.rideOutPending():
		return "waiting for multipathd to apply ride_out"
	}
	return cmp.Or(a.addressProblem(), a.rideOutProblem())
}

// teardownReason says what a detach or a drain is doing.
func (a *assessment) teardownReason() string {
	if a.rec.Phase == records.Releasing {
		return "its LUN is still to be released"
	}
	var parts []string
	for _, s := range a.plan() {
		if a.goingUp() && s.op != opDiscard && s.op != opLeave || s.op == opDefend {
			continue
		}
		part := "next step: " + string(s.op)
		if err := a.attempts.of(s.key()).err; err != nil {
			part = s.op.failed(err)
		}
		if s.path.key != wholeVolume {
			part = s.path.String() + ": " + part
		}
		parts = append(parts, part)
	}
	if len(parts) == 0 {
		return "waiting for a step in flight to end"
	}
	return strings.Join(parts, "; ")
}
