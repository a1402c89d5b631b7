// Command contender runs in a lab guest. It reads a job, does it, and prints the times.
// Its clock starts after the contender's own start-up, which a long-running caller would not pay either.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/lund-storage/lund/contrib/bench/job"
)

// jobTimeout only ends what would otherwise hang.
const jobTimeout = 30 * time.Minute

type contender interface {
	attach(ctx context.Context, v job.Volume) (device string, err error)
	detach(ctx context.Context, v job.Volume) error
	// settle waits for the work that an attach has left in the background.
	settle(ctx context.Context) error
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	ctx, cancel := context.WithTimeout(context.Background(), jobTimeout)
	defer cancel()
	results := os.Stdout
	os.Stdout = os.Stderr // gobrick prints its failed logins
	var j job.Job
	if err := json.NewDecoder(os.Stdin).Decode(&j); err != nil {
		return fmt.Errorf("cannot read the job: %w", err)
	}
	c, err := start(ctx, j.Who)
	if err != nil {
		return fmt.Errorf("cannot start %s: %w", j.Who, err)
	}
	result, err := do(ctx, c, j)
	if err != nil {
		return fmt.Errorf("%s: %w", j.Who, err)
	}
	return json.NewEncoder(results).Encode(result)
}

func start(ctx context.Context, who job.Contender) (contender, error) {
	switch who {
	case job.Lund, job.Exclusive, job.Persistent:
		return newLund(ctx, who)
	case job.Gobrick:
		return newGobrick(), nil
	case job.OSBrick:
		return newOSBrick(ctx)
	case job.Bare:
		return new(bare), nil
	}
	return nil, errors.New("there is no such contender")
}

func do(ctx context.Context, c contender, j job.Job) (r job.Result, err error) {
	if err := settle(ctx, c); err != nil {
		return r, err
	}
	if r, err = attachAll(ctx, c, j); err != nil {
		return r, err
	}
	if err := settle(ctx, c); err != nil {
		return r, err
	}
	if j.Raise != "" {
		if r.Raise, err = raise(ctx, j.Raise, r.Devices[0]); err != nil {
			return r, err
		}
	}
	if !j.Detach {
		return r, nil
	}
	for _, v := range j.Volumes {
		began := time.Now()
		if err := c.detach(ctx, v); err != nil {
			return r, err
		}
		r.Detaches = append(r.Detaches, time.Since(began))
	}
	return r, nil
}

func settle(ctx context.Context, c contender) error {
	if err := c.settle(ctx); err != nil {
		return err
	}
	return command(ctx, "udevadm", "settle")
}

func attachAll(ctx context.Context, c contender, j job.Job) (job.Result, error) {
	r := job.Result{Devices: make([]string, len(j.Volumes)), Attaches: make([]time.Duration, len(j.Volumes))}
	errs := make([]error, len(j.Volumes))
	var group sync.WaitGroup
	began := time.Now()
	for i, v := range j.Volumes {
		group.Go(func() {
			called := time.Now()
			if r.Devices[i], errs[i] = c.attach(ctx, v); errs[i] == nil {
				errs[i] = use(ctx, r.Devices[i], j.Paths)
			}
			r.Attaches[i] = time.Since(called)
		})
		if !j.AtOnce {
			group.Wait()
		}
	}
	group.Wait()
	r.All = time.Since(began)
	return r, errors.Join(errs...)
}
