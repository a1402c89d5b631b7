package service

import (
	"maps"
	"reflect"
	"slices"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/dbus/api"
)

// announce sends every signal of the connection, so that they are in order.
func (l *link) announce() {
	for {
		select {
		case <-l.conn.Context().Done():
			return
		case <-l.wake:
			l.catchUp()
		case done := <-l.flushes:
			l.catchUp()
			close(done)
		}
	}
}

// flush returns once every change reported so far has been announced.
func (l *link) flush() {
	done := make(chan struct{})
	select {
	case l.flushes <- done:
		<-done
	case <-l.conn.Context().Done():
	}
}

func (l *link) catchUp() {
	for _, name := range slices.Sorted(maps.Keys(l.takeDirty())) {
		l.compare(name)
	}
}

// compare sends the one signal, if any, that brings listeners up to date with a volume.
func (l *link) compare(name string) {
	path := api.VolumePath(name)
	now, exists := l.Engine.Volume(name)

	l.view.Lock()
	defer l.view.Unlock()
	before, existed := l.volumes[path]
	switch {
	case exists && existed:
		l.volumes[path] = now
		old, changed := volumeProperties(before), volumeProperties(now)
		maps.DeleteFunc(changed, func(key string, value dbus.Variant) bool {
			return reflect.DeepEqual(value.Value(), old[key].Value())
		})
		if len(changed) > 0 {
			l.emit(path, api.PropertiesChanged, api.Volume, changed, []string{})
		}
	case exists:
		l.volumes[path] = now
		l.emit(api.ManagerPath, api.InterfacesAdded, path, volumeInterfaces(now))
	case existed:
		delete(l.volumes, path)
		l.emit(api.ManagerPath, api.InterfacesRemoved, path, volumeInterfaceNames)
	}
}

func (l *link) emit(path dbus.ObjectPath, signal string, values ...any) {
	if err := l.conn.Emit(path, signal, values...); err != nil && l.conn.Connected() {
		l.log.Warn("cannot send a signal", "signal", signal, "object", path, "error", err)
	}
}
