package main

import (
	"context"
	"time"

	"github.com/lund-storage/lund/contrib/bench/job"
	"github.com/lund-storage/lund/dbus/client"
)

// lund is called as any Go program would, with its defaults.
type lund struct {
	client *client.Client
	who    job.Contender
}

func newLund(ctx context.Context, who job.Contender) (*lund, error) {
	l := &lund{client.New(client.Config{}), who}
	_, err := l.client.Daemon(ctx) // connects
	return l, err
}

func (l *lund) attach(ctx context.Context, v job.Volume) (string, error) {
	// A burst can outlast the default timeout under emulation, and the peers have none.
	options := client.AttachOptions{Exclusive: l.who == job.Exclusive, Persistent: l.who == job.Persistent, Timeout: new(10 * time.Minute)}
	return l.client.Attach(ctx, v.Name, v.Target, v.Portals, uint64(v.LUN), options)
}

func (l *lund) detach(ctx context.Context, v job.Volume) error {
	return l.client.Detach(ctx, v.Name, client.DetachOptions{})
}

func (l *lund) settle(ctx context.Context) error {
	all, err := l.client.Volumes(ctx)
	// One at a time, since to list a full host again and again would count as lund's work.
	for _, v := range all {
		if err == nil && v.RideOutInForce != v.RideOut {
			err = await(ctx, "the ride-out of "+v.Name, func() (bool, error) {
				now, err := l.client.Volume(ctx, v.Name)
				return now.RideOutInForce == now.RideOut, err
			})
		}
	}
	return err
}
