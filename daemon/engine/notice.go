package engine

// bitOf is a session's place in worker.notices. To share one costs only a needless question.
func bitOf(session int) uint64 { return 1 << (session & 63) }

// notify is nudge for a target's notice.
func (w *worker) notify(session int) {
	w.notices.Or(bitOf(session))
	w.nudge(noticed)
}

// confirm answers a notice without a pass, if that is the only cause of the wake and the volume was
// calm. Every LUN that an array maps brings one to all the volumes of its target, and a pass costs
// thrice the question. It reports whether it did; any news in an answer brings a pass after all.
func (w *worker) confirm() bool {
	if w.calm == nil || w.halted || !w.urges.CompareAndSwap(uint32(noticed), 0) {
		return false
	}
	sessions := w.notices.Swap(0)
	for _, p := range w.calm.paths {
		if sessions&bitOf(p.session.ID) == 0 {
			continue
		}
		s := step{op: opIdentify, path: p}
		if w.attempts.running(p.key, s.op) {
			w.memoryOf(p.key).recheck = true // that answer may be older than the notice
			continue
		}
		w.attempts[s.key()] = new(attempt)
		w.start(w.calm, s, w.attempts[s.key()])
	}
	return true
}
