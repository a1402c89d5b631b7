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

type gate struct {
	forward  string
	accepted atomic.Int32
	opened   chan struct{}
	open     func()
	close    func()
}

// StartGate starts a gate, shut.
func (a *Agent) StartGate(spec wire.Gate, id *wire.ID) error {
	var listener net.Listener
	err := inArray(func() (err error) {
		listener, err = net.Listen("tcp", spec.Listen)
		return err
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	g := &gate{forward: spec.Forward, opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	g.close = func() {
		cancel()
		listener.Close()
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			g.accepted.Add(1)
			go g.relay(ctx, conn)
		}
	}()
	*id = a.gates.add(g)
	return nil
}

// GateAccepted counts the connections that have come to a gate.
func (a *Agent) GateAccepted(id wire.ID, n *int) error {
	g, err := a.gates.get(id)
	if err == nil {
		*n = int(g.accepted.Load())
	}
	return err
}

// ResumeBarrier lets waiting and later connections through.
func (a *Agent) ResumeBarrier(id wire.ID, _ *wire.None) error {
	g, err := a.gates.get(id)
	if err == nil {
		g.open()
	}
	return err
}

// RemoveBarrier ends a gate and its connections.
func (a *Agent) RemoveBarrier(id wire.ID, _ *wire.None) error {
	g, err := a.gates.get(id)
	if err == nil {
		g.close()
	}
	return err
}

func (g *gate) relay(ctx context.Context, client net.Conn) {
	defer client.Close()
	select {
	case <-g.opened:
	case <-ctx.Done():
		return
	}
	var server net.Conn
	err := inArray(func() (err error) {
		server, err = net.Dial("tcp", g.forward)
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
