package engine_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

// The host keeps failing a path until it is reinstated, so a FailPath that the engine forgot would keep a sound path out for good.
func TestFailedPathIsReinstatedAfterItsDiskHasLeftTheMap(t *testing.T) {
	for _, multipathdAnswers := range []bool{true, false} {
		t.Run(fmt.Sprint("multipathd answers: ", multipathdAnswers), func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.attach(spec(0, p1, p2))
				w.settle()
				w.SetMultipathd(multipathdAnswers, false)
				w.SetPortal(p1, array.Silent)
				time.Sleep(time.Minute)
				w.AdminFlush(disk(0).WWID)
				time.Sleep(time.Minute)

				w.SetMultipathd(true, false)
				w.SetPortal(p1, array.Serving)

				w.becomes(time.Minute, "v0", volume.Healthy, 2)
				w.check(w.Count("FailPath") > 0 && w.Count("ReinstatePath") == 1, "%d paths failed and %d reinstated", w.Count("FailPath"), w.Count("ReinstatePath"))
			})
		})
	}
}
