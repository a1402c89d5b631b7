package engine

import (
	"time"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/stack"
)

// autoDetach is the detach that follows the last unmount of a volume with auto_detach.
type autoDetach struct {
	terms *detachTerms      // of the try under way
	last  reconcile.Failure // of the one before
}

// superviseAutoDetach starts that detach, and repeats it while it is refused. A new mount calls it off.
func (w *worker) superviseAutoDetach() error {
	auto, interval := &w.at.autoDetach, w.e.currentSettings().RetryInterval
	if auto.terms == nil {
		rec := w.at.record()
		if !rec.AutoDetachPending || rec.Phase != records.Attached || len(w.detaches) > 0 {
			return nil
		}
		due := auto.last.At.Add(interval)
		if auto.last.Err != nil && time.Now().Before(due) {
			w.waker.WakeAt(due)
			return nil
		}
		auto.terms = &detachTerms{deadline: stack.NewDeadline(w.e.Defaults().Wait.Timeout)}
	}
	ended, err := auto.terms.deadline.Settle(w.judgeAutoDetach(auto.terms), w.waker)
	if ended {
		auto.terms, auto.last = nil, reconcile.Failure{Err: err, At: time.Now()}
		w.waker.WakeAt(auto.last.At.Add(interval))
	}
	return nil
}

func (w *worker) judgeAutoDetach(terms *detachTerms) error {
	if terms.at != nil {
		return w.judgeTeardown(terms)
	}
	if !w.at.record().AutoDetachPending {
		return nil
	}
	err := w.beginDetach(terms)
	if err != nil {
		return err
	}
	w.commitDetach(terms)
	return layer.NotYet(nil)
}
