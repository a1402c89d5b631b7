// Package service puts the engine on the system bus. It translates and authorizes; it
// knows nothing of storage, and no variant gets past it.
package service

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/api"
	"github.com/lund-storage/lund/dbus/internal/dial"
)

const (
	// A restarted bus is back within milliseconds, and a caller that finds lund missing from
	// it waits 25 s for activation, so the pauses stay well below that.
	firstPause = 50 * time.Millisecond
	lastPause  = 2 * time.Second
	// busTimeout limits questions that the bus answers by itself.
	busTimeout = 10 * time.Second
	// stopTimeout is how long a stop waits for calls in progress. The engine has been told to
	// stop by then, so they only have to reply.
	stopTimeout = 3 * time.Second
)

// Service is lund's presence on the bus.
type Service struct {
	// Called, if it is set before Run, hears of the end of each call that needed permission and had it.
	Called func(method string, took time.Duration, err error)
	// ShuttingDown, if it is set before Run, reports whether the host is going down.
	ShuttingDown func(context.Context) bool

	Backend
	version string
	log     *slog.Logger
	self    uint32 // the user who needs no permission: root, outside tests

	wake chan struct{} // one slot: there are names in dirty

	mu    sync.Mutex
	dirty map[string]bool // volumes that may differ from what was last announced
}

// New returns a service that does nothing until Run.
func New(backend Backend, version string, log *slog.Logger) *Service {
	return &Service{
		Backend: backend,
		version: version,
		log:     log,
		self:    uint32(os.Geteuid()),
		wake:    make(chan struct{}, 1),
		dirty:   map[string]bool{},
	}
}

// Changed says that a volume came, changed or went. It never blocks.
func (s *Service) Changed(name string) {
	s.mu.Lock()
	s.dirty[name] = true
	s.mu.Unlock()
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *Service) takeDirty() map[string]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	dirty := s.dirty
	s.dirty = map[string]bool{}
	return dirty
}

// Run serves on the system bus until ctx ends, and then returns nil. Volumes need care with
// or without a bus, so it calls ready after the first attempt to connect, however that
// went, and tries again for ever. The engine's methods get ctx: work outlives both its
// caller and the connection.
func (s *Service) Run(ctx context.Context, ready func()) error {
	ready = sync.OnceFunc(ready)
	pause, hasComplained := firstPause, false
	for {
		link, err := s.connect(ctx)
		ready()
		if err == nil {
			s.log.Info("serving on the system bus", "name", api.BusName)
			link.serve(ctx)
			pause = firstPause
			hasComplained = false
			err = errors.New("the connection was lost")
		}
		if ctx.Err() == nil && !hasComplained {
			hasComplained = true
			s.complain(ctx, err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
			pause = min(2*pause, lastPause)
		}
	}
}

// complain is silent at a shutdown, which may stop the bus before lund.
func (s *Service) complain(ctx context.Context, cause error) {
	if s.ShuttingDown == nil || !s.ShuttingDown(ctx) {
		s.log.Warn("not on the system bus; volumes are looked after, but calls cannot arrive", "error", cause)
	}
}

// link is one connection to the bus, and what has been announced on it.
type link struct {
	*Service
	conn    *dial.Conn
	started chan struct{}      // closed once conn and volumes are set; conn stays nil if dialing failed
	flushes chan chan struct{} // asks the announcer to catch up, and then to close the channel
	calls   sync.RWMutex       // read-locked by each call until it has replied; locked to stop

	// view is locked while volumes changes and the signal goes out, and read-locked while a
	// reply is made from volumes and goes out. So a reply reflects exactly the signals before it.
	view    sync.RWMutex
	volumes map[dbus.ObjectPath]volume.Status
}

func (s *Service) connect(ctx context.Context) (*link, error) {
	l := &link{
		Service: s,
		started: make(chan struct{}),
		flushes: make(chan chan struct{}),
		volumes: map[dbus.ObjectPath]volume.Status{},
	}
	conn, err := dial.Bus(ctx, dial.SystemAddress(),
		dbus.WithHandler(router{func(msg *dbus.Message) { l.handle(ctx, msg) }}),
		dbus.WithIncomingInterceptor(claimMachineID))
	if err != nil {
		s.takeDirty() // nobody to tell, and the set must not grow for ever
		close(l.started)
		return nil, err
	}
	l.conn = conn
	s.takeDirty()
	for _, status := range s.Engine.Volumes() {
		l.volumes[api.VolumePath(status.Name)] = status
	}
	close(l.started)
	if err := l.ownName(ctx); err != nil {
		conn.Close()
		return nil, fmt.Errorf("cannot own the name %s: %w", api.BusName, err)
	}
	return l, nil
}

func (l *link) ownName(ctx context.Context) error {
	var reply dbus.RequestNameReply
	if err := l.askBus(ctx, "RequestName", &reply, api.BusName, dbus.NameFlagDoNotQueue); err != nil {
		return err
	}
	if reply != dbus.RequestNameReplyPrimaryOwner {
		return errors.New("another process has it")
	}
	return nil
}

func (l *link) askBus(ctx context.Context, method string, answer any, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, busTimeout)
	defer cancel()
	return l.conn.BusObject().CallWithContext(ctx, "org.freedesktop.DBus."+method, 0, args...).Store(answer)
}

// serve returns when the connection is lost, or ctx has ended and the last replies are out.
func (l *link) serve(ctx context.Context) {
	var announcer sync.WaitGroup
	announcer.Go(l.announce)
	defer announcer.Wait()
	defer l.conn.Close()

	select {
	case <-l.conn.Context().Done():
		return
	case <-ctx.Done():
	}
	quiet := make(chan struct{})
	go func() {
		l.calls.Lock() // for good: later calls are refused
		l.flush()
		// The bus may drop what it has not read when we hang up. Its answer shows that it has.
		var id string
		_ = l.askBus(context.WithoutCancel(ctx), "GetId", &id)
		close(quiet)
	}()
	select {
	case <-quiet:
	case <-time.After(stopTimeout):
	}
}
