package blocking

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := Sleep(ctx, time.Second)
		if err != nil || time.Since(start) != time.Second {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
		err = Sleep(ctx, time.Hour)
		if !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != time.Minute {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}

func TestAKeyAdmitsItsHoldersAndNoMore(t *testing.T) {
	for holders, want := range map[int]int{0: 1, 3: 3} {
		synctest.Test(t, func(t *testing.T) {
			locks := Locks[string]{Holders: holders}
			var unlocks []func()
			try := func(key string) bool {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				unlock, err := locks.Lock(ctx, key)
				if err == nil {
					unlocks = append(unlocks, unlock)
				}
				return err == nil
			}
			for range want + 2 {
				try("a")
			}
			if len(unlocks) != want {
				t.Fatalf("%d callers hold the key, want %d", len(unlocks), want)
			}
			if !try("b") {
				t.Error("another key had to wait")
			}
			time.AfterFunc(time.Millisecond, unlocks[0])
			if !try("a") {
				t.Error("a waiting caller did not get the key")
			}
			for _, unlock := range unlocks[1:] {
				unlock()
			}
			if len(locks.locks) != 0 {
				t.Errorf("%d keys are left", len(locks.locks))
			}
		})
	}
}

func TestStuckCallCostsOneGoroutineAndDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var caller Caller
		var started atomic.Int32
		stuck := make(chan struct{})
		for range 3 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			err := caller.Do(ctx, "sda", func() error {
				started.Add(1)
				<-stuck
				return nil
			})
			cancel()
			if !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v", err)
			}
		}
		if started.Load() != 1 {
			t.Errorf("%d calls were started", started.Load())
		}
		if err := caller.Do(t.Context(), "sdb", func() error { return nil }); err != nil {
			t.Error(err)
		}
		close(stuck)
		if n, err := Call(t.Context(), &caller, "sda", func() (int, error) { return 7, nil }); n != 7 || err != nil {
			t.Errorf("got %v, %v", n, err)
		}
	})
}
