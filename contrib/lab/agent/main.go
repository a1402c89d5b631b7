// The agent runs inside a lab guest and serves net/rpc on a virtio serial port.
//
// It edits and reads files itself because starting a process is slow under emulation.
package main

import (
	"errors"
	"fmt"
	"log"
	"net/rpc"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/lund-storage/lund/contrib/lab/wire"
)

// Keeps inArray off the main thread, which Go cannot discard.
func init() { runtime.LockOSThread() }

func main() {
	if err := serve(); err != nil {
		log.Fatal(err)
	}
}

func serve() error {
	ports, _ := filepath.Glob("/dev/vport*p1")
	if len(ports) == 0 {
		return errors.New("no virtio serial port")
	}
	port, err := os.OpenFile(ports[0], os.O_RDWR, 0)
	if err != nil {
		return err
	}
	if err := rpc.Register(new(Agent)); err != nil {
		return err
	}
	// The lab sends nothing until it has this byte.
	if _, err := port.Write([]byte{0}); err != nil {
		return err
	}
	rpc.ServeConn(port)
	return nil
}

// Agent is the RPC service.
type Agent struct {
	processes table[*process]
	writers   table[*writer]
	relays    table[*relay]
}

// table holds what outlives one call.
type table[T any] struct {
	mu    sync.Mutex
	items []T
}

func (t *table[T]) add(item T) wire.ID {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.items = append(t.items, item)
	return wire.ID(len(t.items) - 1)
}

func (t *table[T]) get(id wire.ID) (item T, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if int(id) >= len(t.items) {
		return item, fmt.Errorf("unknown id %d", id)
	}
	return t.items[id], nil
}
