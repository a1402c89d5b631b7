package engine_test

import (
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
)

func TestNoMapIsMadeUntilUdevHasHeardThatTheLastIsGone(t *testing.T) {
	for _, detach := range []func(*world, string) error{(*world).detach, (*world).force} {
		for _, exclusive := range []bool{false, true} {
			inWorld(t, func(w *world) {
				db := spec(0, p1, p2)
				db.Exclusive = exclusive
				w.attach(db)
				w.HoldRemovals(true)
				w.ok(detach(w, "v0"))
				w.attach(spec(1, p1, p2))
				w.ok(detach(w, "v1"))
				scans := w.Count("Scan")

				w.fails(w.try(db, atLeast(1)), volume.Timeout, "udev is behind")
				w.check(w.Count("Scan") == scans, "multipathd could have seen the disk")

				w.HoldRemovals(false)
				w.attach(db)
			})
		}
	}
}

func TestSessionThatIsHalfLoggedOutIsReplaced(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1))
		old := w.sessions()[0]
		w.Lag("Logout", time.Hour)
		w.ok(w.force("v0"))
		w.Unbind(old)
		w.kill()
		w.Lag("Logout", 10*time.Second)
		w.start()

		w.attach(spec(0, p1))

		w.check(w.sessions()[0] != old, "the session is the old one")
	})
}
