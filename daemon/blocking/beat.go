package blocking

import (
	"context"
	"math/rand/v2"
	"time"
)

// Waking an idle process costs more than most routine work does. So the timers of such work all expire
// at the same instant of a second, the beat, however many volumes there are.

// beatOffset keeps the hosts of one array from all asking it at the same instant.
var beatOffset = rand.N(time.Second) //nolint:gosec // it is no secret

// LastBeat returns the latest beat that is not after t.
func LastBeat(t time.Time) time.Time {
	return t.Add(-time.Duration(t.Add(beatOffset).Nanosecond())) // Truncate would drop the monotonic clock
}

// SleepToBeat is Sleep for routine work. It ends at the last beat within d, which is whole seconds.
func SleepToBeat(ctx context.Context, d time.Duration) error {
	return Sleep(ctx, time.Until(LastBeat(time.Now().Add(d))))
}
