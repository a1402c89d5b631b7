package stack

import (
	"context"
	"slices"
	"sync"

	"github.com/lund-storage/lund/daemon/lifecycle"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Store keeps records durably.
type Store interface {
	Save(record records.Record) error
	Delete(name string) error
}

// Record implements layer.Recorder.
func (s *Stack) Record() records.Record { return s.record }

// Save implements layer.Recorder.
func (s *Stack) Save(edit func(*records.Record)) error {
	next := s.record.Clone()
	edit(&next)
	return s.Replace(next)
}

// SaveOrKeep implements layer.Recorder.
func (s *Stack) SaveOrKeep(edit func(*records.Record)) error {
	next := s.record.Clone()
	edit(&next)
	return s.replaceOrKeep(next)
}

// SaveEvent saves the record that follows from an event.
func (s *Stack) SaveEvent(event lifecycle.Event) error {
	next, err := lifecycle.Next(s.record, event)
	if err != nil {
		return err
	}
	return s.Replace(next)
}

// Undo turns an attach around. That needs no stored record: after a crash the attach would resume, and fail again.
func (s *Stack) Undo() {
	next, err := lifecycle.Next(s.record, lifecycle.AttachFailed{})
	if err == nil {
		_ = s.replaceOrKeep(next)
	}
}

func (s *Stack) replaceOrKeep(next records.Record) error {
	err := s.Replace(next)
	if err != nil {
		s.record, s.outdated = next, true
	}
	return err
}

// Replace claims what a record names, and then stores it. One in the phase Gone is deleted.
func (s *Stack) Replace(next records.Record) error {
	err := s.store(next)
	if err != nil {
		_ = s.claims.ClaimRecord(s.record) // it had those claims until now
		return err
	}
	s.record, s.outdated = next, true
	return nil
}

func (s *Stack) store(next records.Record) error {
	if next.Phase == records.Gone {
		err := s.shared.Store.Delete(next.Spec.Name)
		if err != nil {
			return volume.Errorf(volume.Failed, "cannot delete its record: %w", err)
		}
		return s.claims.ClaimRecord(next)
	}
	err := s.claims.ClaimRecord(next)
	if err != nil {
		return err
	}
	err = s.shared.Store.Save(next)
	if err != nil {
		return volume.Errorf(volume.Failed, "cannot save its record: %w", err)
	}
	return nil
}

// stepSaves are the changes that running steps wait to have made on the stack's goroutine.
type stepSaves struct {
	mu      sync.Mutex
	waiting []*stepSave
}

type stepSave struct {
	edit  func(*records.Record)
	reply chan error
}

func (q *stepSaves) add(save *stepSave) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, save)
}

// withdraw reports whether the save had not been taken yet.
func (q *stepSaves) withdraw(save *stepSave) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	before := len(q.waiting)
	q.waiting = slices.DeleteFunc(q.waiting, func(other *stepSave) bool { return other == save })
	return len(q.waiting) < before
}

func (q *stepSaves) take() []*stepSave {
	q.mu.Lock()
	defer q.mu.Unlock()
	waiting := q.waiting
	q.waiting = nil
	return waiting
}

// SaveFromStep implements layer.Recorder.
func (s *Stack) SaveFromStep(ctx context.Context, edit func(*records.Record)) error {
	save := &stepSave{edit: edit, reply: make(chan error, 1)}
	s.saves.add(save)
	s.waker.ring()
	select {
	case err := <-save.reply:
		return err
	case <-ctx.Done():
	}
	if s.saves.withdraw(save) {
		return ctx.Err()
	}
	return <-save.reply
}
