package client

import (
	"context"
	"iter"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/dbus/api"
	"github.com/lund-storage/lund/dbus/internal/dial"
)

const (
	busDaemon        = "org.freedesktop.DBus"
	nameOwnerChanged = busDaemon + ".NameOwnerChanged"
	// No event says that a bus is back, so a watch knocks at these intervals.
	firstPause = 50 * time.Millisecond
	lastPause  = time.Second
	// readTimeout outlasts the 25 s that the bus allows for activation.
	readTimeout = 30 * time.Second
)

// EventType says what an Event reports.
type EventType string

// The types of event.
const (
	Added   EventType = "added"
	Changed EventType = "changed"
	Removed EventType = "removed"
	// Synced says that the events so far add up to all of lund's volumes.
	Synced EventType = "synced"
	// Lost says that lund or the bus is away. Synced follows once it is back.
	Lost EventType = "lost"
)

// Event is one step of a Watch.
type Event struct {
	Type   EventType
	Volume Volume // for Added, Changed and Removed; whole, and not to be modified
	Err    error  // for Lost
}

// Watch yields Added for each volume, then Synced, then every change, until ctx ends or the
// loop is left. It outlives restarts of lund and of the bus, and reports what changed
// meanwhile. Like any call it starts lund, but only at first: a stopped lund stays stopped.
func (c *Client) Watch(ctx context.Context) iter.Seq[Event] {
	return func(yield func(Event) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		w := &watch{client: c, volumes: map[dbus.ObjectPath]dict{}, activate: true, pause: firstPause}
		w.send = func(event Event) {
			if ctx.Err() == nil && !yield(event) {
				cancel()
			}
		}
		for ctx.Err() == nil {
			w.lose(w.follow(ctx))
			select {
			case <-ctx.Done():
			case <-time.After(w.pause):
				w.pause = min(2*w.pause, lastPause)
			}
		}
	}
}

type watch struct {
	client   *Client
	send     func(Event)
	volumes  map[dbus.ObjectPath]dict // as the consumer knows them
	activate bool                     // lund has not been asked to start yet
	lost     bool                     // Lost was sent, and no Synced since
	pause    time.Duration

	owner  string        // lund's connection; empty while it is away
	listed dbus.Sequence // signals before this are part of the listing
}

func (w *watch) lose(err error) {
	w.owner = ""
	if !w.lost {
		w.lost = true
		w.send(Event{Type: Lost, Err: err})
	}
}

// follow reports changes for as long as one connection lasts.
func (w *watch) follow(ctx context.Context) error {
	conn, err := w.client.dial(ctx, dbus.WithSignalHandler(dbus.NewSequentialSignalHandler()))
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, conn.Close)()

	// Subscribe first and read afterwards, so that nothing falls in between.
	signals := make(chan *dbus.Signal)
	conn.Signal(signals)
	for _, match := range [][]dbus.MatchOption{
		{dbus.WithMatchSender(busDaemon), dbus.WithMatchMember("NameOwnerChanged"), dbus.WithMatchArg(0, api.BusName)},
		{dbus.WithMatchSender(api.BusName), dbus.WithMatchPathNamespace(api.ManagerPath)},
	} {
		if err := conn.AddMatchSignalContext(ctx, match...); err != nil {
			return translate(err)
		}
	}
	err = w.read(ctx, conn)
	for err == nil {
		select {
		case <-conn.Context().Done():
			err = translate(dbus.ErrClosed)
		case signal, open := <-signals:
			switch {
			case !open:
				err = translate(dbus.ErrClosed)
			case signal.Sender == busDaemon && signal.Name == nameOwnerChanged:
				err = w.ownerChanged(ctx, conn, signal)
			case signal.Sender == w.owner && signal.Sequence > w.listed: // anyone may address a signal to us
				w.apply(signal)
			}
		}
	}
	return err
}

func (w *watch) ownerChanged(ctx context.Context, conn *dial.Conn, signal *dbus.Signal) error {
	var name, before, now string
	if err := dbus.Store(signal.Body, &name, &before, &now); err != nil {
		return translate(err)
	}
	if before != "" && before == w.owner {
		w.lose(&Error{Kind: Unavailable, Message: "lund has left the system bus"})
	}
	if now == "" || w.owner != "" {
		return nil
	}
	return w.read(ctx, conn)
}

// read lists the volumes and reports how they differ from those known. An absent lund is no
// error, since the bus will say when it comes.
func (w *watch) read(ctx context.Context, conn *dial.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var absent error
	if w.activate {
		w.activate = false
		absent = conn.Object(api.BusName, api.ManagerPath).CallWithContext(ctx, api.Peer+".Ping", 0).Err
	}
	var owner string
	if err := conn.BusObject().CallWithContext(ctx, busDaemon+".GetNameOwner", 0, api.BusName).Store(&owner); err != nil {
		if !isNoOwner(err) {
			return translate(err)
		}
		if absent != nil {
			err = absent // says why it did not start
		}
		w.lose(translate(err))
		return nil
	}
	var rows []dict
	listing := conn.Object(owner, api.ManagerPath).CallWithContext(ctx, api.Manager+".ListVolumes", 0)
	if err := listing.Store(&rows); err != nil {
		return translate(err)
	}
	w.owner = owner
	w.listed = listing.ResponseSequence
	w.lost = false
	w.pause = firstPause

	gone := maps.Clone(w.volumes)
	for _, row := range rows {
		path := field[dbus.ObjectPath](row, "Path")
		delete(gone, path)
		w.set(path, row)
	}
	for _, path := range slices.Sorted(maps.Keys(gone)) {
		w.remove(path)
	}
	w.send(Event{Type: Synced})
	return nil
}

func (w *watch) apply(signal *dbus.Signal) {
	var (
		path       dbus.ObjectPath
		iface      string
		interfaces map[string]dict
		changed    dict
		names      []string
	)
	switch signal.Name {
	case api.InterfacesAdded:
		if dbus.Store(signal.Body, &path, &interfaces) == nil && interfaces[api.Volume] != nil {
			w.set(path, interfaces[api.Volume])
		}
	case api.InterfacesRemoved:
		if dbus.Store(signal.Body, &path, &names) == nil && slices.Contains(names, api.Volume) {
			w.remove(path)
		}
	case api.PropertiesChanged:
		properties := maps.Clone(w.volumes[signal.Path])
		if dbus.Store(signal.Body, &iface, &changed, &names) == nil && iface == api.Volume && properties != nil {
			maps.Copy(properties, changed)
			w.set(signal.Path, properties)
		}
	}
}

func (w *watch) set(path dbus.ObjectPath, properties dict) {
	before, known := w.volumes[path]
	w.volumes[path] = properties
	now := decodeVolume(properties)
	switch {
	case !known:
		w.send(Event{Type: Added, Volume: now})
	case !reflect.DeepEqual(now, decodeVolume(before)):
		w.send(Event{Type: Changed, Volume: now})
	}
}

func (w *watch) remove(path dbus.ObjectPath) {
	if last, known := w.volumes[path]; known {
		delete(w.volumes, path)
		w.send(Event{Type: Removed, Volume: decodeVolume(last)})
	}
}
