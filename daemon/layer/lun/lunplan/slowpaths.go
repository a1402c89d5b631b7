package lunplan

import "time"

// The routine check of each path is timed. That shows a slow network or port also on an idle volume,
// and on a path that multipathd gives no I/O because it is slow.
const (
	// SlowRoundTrip is far beyond what a storage network needs, even when it is busy.
	SlowRoundTrip = 50 * time.Millisecond
	slowFactor    = 5
)

// slowRoundTrip returns the path's round trip if another path's is far shorter, and otherwise 0.
func (s *State) slowRoundTrip(p Path) time.Duration {
	own := p.Memory.RoundTrip
	hasFasterSibling := s.any(func(other Path) bool {
		return works(other) && other.Memory.RoundTrip > 0 && other.Memory.RoundTrip*slowFactor <= own
	})
	if !works(p) || own < SlowRoundTrip || !hasFasterSibling {
		return 0
	}
	return own.Round(time.Millisecond)
}
