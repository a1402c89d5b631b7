package main

import (
	"context"
	"io"
	"log"
	"net"
	"sync"
	"sync/atomic"

	"github.com/lund-storage/lund/contrib/lab/wire"
)

type relay struct {
	forward  string
	accepted atomic.Int32
	opened   chan struct{}
	open     func()
	close    func()
}

// StartRelay starts a relay that passes nothing yet.
func (a *Agent) StartRelay(spec wire.Relay, id *wire.ID) error {
	var listener net.Listener
	err := inArray(func() (err error) {
		listener, err = net.Listen("tcp", spec.Listen)
		return err
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	r := &relay{forward: spec.Forward, opened: make(chan struct{})}
	r.open = sync.OnceFunc(func() { close(r.opened) })
	r.close = func() {
		cancel()
		listener.Close()
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			r.accepted.Add(1)
			go r.serve(ctx, conn)
		}
	}()
	*id = a.relays.add(r)
	return nil
}

// RelayAccepted counts the connections that have come to a relay.
func (a *Agent) RelayAccepted(id wire.ID, n *int) error {
	r, err := a.relays.get(id)
	if err == nil {
		*n = int(r.accepted.Load())
	}
	return err
}

// OpenRelay lets waiting and later connections through.
func (a *Agent) OpenRelay(id wire.ID, _ *wire.None) error {
	r, err := a.relays.get(id)
	if err == nil {
		r.open()
	}
	return err
}

// RemoveRelay ends a relay and its connections.
func (a *Agent) RemoveRelay(id wire.ID, _ *wire.None) error {
	r, err := a.relays.get(id)
	if err == nil {
		r.close()
	}
	return err
}

func (r *relay) serve(ctx context.Context, client net.Conn) {
	defer client.Close()
	select {
	case <-r.opened:
	case <-ctx.Done():
		return
	}
	var server net.Conn
	err := inArray(func() (err error) {
		server, err = net.Dial("tcp", r.forward)
		return err
	})
	if err != nil {
		log.Print(err)
		return
	}
	defer server.Close()

	ctx, hangUp := context.WithCancel(ctx)
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // however it ends, both sides are closed
		hangUp()
	}
	go pipe(client, server)
	go pipe(server, client)
	<-ctx.Done()
}
