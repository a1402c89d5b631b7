package layer

import "time"

const (
	// RetriggerPause is how long udev may take over a device before it is told of it again.
	RetriggerPause = 15 * time.Second
	// busyPauses is how many such pauses a udev gets that is never idle. They end within an attach's default timeout.
	busyPauses = 4
)

// ShouldRetrigger reports whether to tell udev again of a device that it has not dealt with after some pauses.
// While udev is busy, the event is more likely queued than lost, and another would only lengthen the queue.
func ShouldRetrigger(pauses int, udevIsBusy bool) bool {
	return pauses > 0 && (!udevIsBusy || pauses%busyPauses == 0)
}
