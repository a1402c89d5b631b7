package lunplan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// byUsefulness orders causes by how much they tell a person: the further a path got, the more.
var byUsefulness = []volume.Kind{
	volume.Timeout, volume.Failed, volume.Unreachable, volume.HostNotReady, volume.NoSuchTarget,
	volume.AuthenticationFailed, volume.NoSuchLun, volume.InvalidArgs, volume.Unsupported,
	volume.Busy, volume.Conflict, volume.Reserved, volume.WrongDisk,
}

// MoreTelling reports whether error a tells a person more than b. Any error tells more than nil.
func MoreTelling(a, b error) bool {
	return slices.Index(byUsefulness, volume.KindOf(a)) > slices.Index(byUsefulness, volume.KindOf(b))
}

// reasons says why each matching path does not work, and names together those that say the same.
func (s *State) reasons(match func(Path) bool) (text string, cause error) {
	var order []string
	portals := map[string][]string{}
	for _, p := range s.Paths {
		d := p.Diagnosis
		if d.Works || !match(p) {
			continue
		}
		why := "waiting for " + d.Waiting
		if d.Failure.Err != nil {
			why = d.Failure.Err.Error()
		}
		if MoreTelling(d.Failure.Err, cause) {
			cause = d.Failure.Err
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

// PathReasons says why the wanted paths that do not work do not.
func (s *State) PathReasons() string {
	match := isWanted
	if s.Serving() {
		match = isExpected
	}
	text, _ := s.reasons(match)
	if text == "" && !s.Serving() {
		return "every path is on standby"
	}
	return text
}

// blame is an error of the most telling kind among the matching paths.
func (s *State) blame(match func(Path) bool, prefix string) error {
	text, cause := s.reasons(match)
	if text == "" {
		text = s.deviceProblem()
	}
	return volume.Errorf(cmp.Or(volume.KindOf(cause), volume.Timeout), "%s%s", prefix, text)
}

// deviceProblem says what is wrong above the paths, or is "".
func (s *State) deviceProblem() string {
	for _, op := range []reconcile.Op{ResumeBarrier, FailForeignDisk, SetReadOnly, ResizeMap, Discover} {
		err := s.Steps.Last(wholeVolume, op).Err
		if err != nil && (op != Discover || !s.Record.Established) {
			return op.Failed(err)
		}
	}
	switch top := s.Top(); {
	case top.Name == "":
		return "there is no device yet"
	case s.stuck() != "":
		return s.stuck()
	case !s.Serving():
		return "no path serves I/O: " + s.PathReasons()
	case s.Record.Spec.ReadOnly && !top.ReadOnly:
		return "waiting for " + top.Name + " to be set read-only"
	case s.awaitsFirstDiscovery():
		return "waiting for discovery"
	case s.Record.Phase == records.Attaching && s.RideOutPending():
		return "waiting for multipathd to apply ride_out"
	}
	return cmp.Or(s.addressProblem(), s.rideOutProblem())
}

// stuck says why the barrier has failed, or is suspended with no end in sight. Otherwise it is "".
func (s *State) stuck() string {
	if s.Barrier != nil && s.Barrier.Failed {
		return "I/O fails: its write barrier has been made to fail; detach it and attach it again"
	}
	for _, p := range s.Paths {
		err := p.Diagnosis.Failure.Err
		if isRegistering(p) && err != nil {
			return fmt.Sprintf("I/O is paused until %s answers, since it failed while it was being registered: %v", p, err)
		}
	}
	return ""
}

// Stalled reports whether an attached volume cannot complete I/O now, so that a shutdown could hang on it.
func (s *State) Stalled() bool {
	return s.Record.Phase == records.Attached && !s.Fenced() && (!s.Serving() || s.stuck() != "")
}

// HasSessionDown reports whether some session needs iscsid to reconnect it.
func (s *State) HasSessionDown() bool {
	return s.any(func(p Path) bool { return p.Session != nil && !p.Session.Up })
}

// FailsIO reports whether an attached volume's map has no path, and no longer waits for one.
func (s *State) FailsIO() bool {
	mp := s.LiveMap()
	return s.Stalled() && !s.Serving() && mp != nil && !mp.Queueing && !s.any(s.carries)
}
