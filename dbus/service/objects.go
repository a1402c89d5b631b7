package service

import (
	"context"
	"encoding/xml"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/godbus/dbus/v5"
	"github.com/godbus/dbus/v5/introspect"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/api"
)

var (
	described = api.Interfaces()

	parentInterfaceNames  = []string{api.Peer, api.Introspectable, api.Properties}
	managerInterfaceNames = []string{api.Peer, api.Introspectable, api.Properties, api.ObjectManager, api.Manager}
	volumeInterfaceNames  = []string{api.Peer, api.Introspectable, api.Properties, api.Volume}
)

// below returns the rest of path, if it lies below parent.
func below(parent, path dbus.ObjectPath) (string, bool) {
	return strings.CutPrefix(string(path), strings.TrimSuffix(string(parent), "/")+"/")
}

// interfacesAt returns nil where there is no object. The caller holds view.
func (l *link) interfacesAt(path dbus.ObjectPath) []string {
	_, isVolume := l.volumes[path]
	_, isParent := below(path, api.VolumesPath)
	switch {
	case isVolume:
		return volumeInterfaceNames
	case path == api.ManagerPath:
		return managerInterfaceNames
	case isParent || path == api.VolumesPath:
		return parentInterfaceNames
	}
	return nil
}

func (c *call) unknownObject() error {
	return standardError("UnknownObject", "there is no object %s", volume.Quote(string(c.path)))
}

func ping(context.Context, *call) ([]any, error) { return nil, nil }

func getMachineID(context.Context, *call) ([]any, error) {
	id, err := os.ReadFile("/etc/machine-id")
	if err != nil {
		return nil, fmt.Errorf("cannot read the machine id: %w", err)
	}
	return []any{sendable(strings.TrimSpace(string(id)))}, nil
}

func introspectObject(_ context.Context, c *call) ([]any, error) {
	var node introspect.Node
	for _, name := range c.interfacesAt(c.path) {
		node.Interfaces = append(node.Interfaces, described[name])
	}
	descendants := []dbus.ObjectPath{api.VolumesPath}
	if c.path == api.VolumesPath {
		descendants = slices.Sorted(maps.Keys(c.volumes))
	}
	for _, path := range descendants {
		if rest, ok := below(c.path, path); ok {
			child, _, _ := strings.Cut(rest, "/")
			node.Children = append(node.Children, introspect.Node{Name: child})
		}
	}
	text, err := xml.MarshalIndent(node, "", " ")
	return []any{strings.TrimSpace(introspect.IntrospectDeclarationString) + "\n" + string(text) + "\n"}, err
}

// properties returns those of one interface of the called object, or of all for "".
func (c *call) properties(iface string) (dict, error) {
	names := c.interfacesAt(c.path)
	status, isVolume := c.volumes[c.path]
	switch {
	case names == nil:
		return nil, c.unknownObject()
	case iface != "" && !slices.Contains(names, iface):
		return nil, standardError("UnknownInterface", "the object has no interface %s", volume.Quote(iface))
	case isVolume && (iface == "" || iface == api.Volume):
		return volumeProperties(status), nil
	case c.path == api.ManagerPath && (iface == "" || iface == api.Manager):
		return dict{"Version": text(c.version), "HostId": text(c.Engine.HostID())}, nil
	}
	return dict{}, nil
}

func getProperties(_ context.Context, c *call) ([]any, error) {
	all, err := c.properties(arg[string](c, 0))
	return []any{all}, err
}

func getProperty(_ context.Context, c *call) ([]any, error) {
	all, err := c.properties(arg[string](c, 0))
	if err != nil {
		return nil, err
	}
	value, ok := all[arg[string](c, 1)]
	if !ok {
		return nil, standardError("UnknownProperty", "the object has no property %s", volume.Quote(arg[string](c, 1)))
	}
	return []any{value}, nil
}

func setProperty(ctx context.Context, c *call) ([]any, error) {
	if _, err := getProperty(ctx, c); err != nil {
		return nil, err
	}
	return nil, standardError("PropertyReadOnly", "properties cannot be set; call Update")
}

func getManagedObjects(_ context.Context, c *call) ([]any, error) {
	objects := make(map[dbus.ObjectPath]map[string]dict, len(c.volumes))
	for path, status := range c.volumes {
		objects[path] = volumeInterfaces(status)
	}
	return []any{objects}, nil
}
