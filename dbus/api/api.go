// Package api is the contract between lund and its callers: the introspection XML, and
// the names that both ends of the bus must agree on.
package api

import (
	_ "embed"
	"encoding/xml"
	"fmt"
	"strings"

	"github.com/godbus/dbus/v5"
	"github.com/godbus/dbus/v5/introspect"
)

// Where lund is found.
const (
	BusName                     = "org.lund.iscsi1"
	ManagerPath dbus.ObjectPath = "/org/lund/iscsi1"
	VolumesPath                 = ManagerPath + "/volume"
)

// The interfaces that lund implements.
const (
	Manager        = BusName + ".Manager"
	Volume         = BusName + ".Volume"
	Peer           = "org.freedesktop.DBus.Peer"
	Introspectable = "org.freedesktop.DBus.Introspectable"
	Properties     = "org.freedesktop.DBus.Properties"
	ObjectManager  = "org.freedesktop.DBus.ObjectManager"
)

// The signals that lund sends.
const (
	PropertiesChanged = Properties + ".PropertiesChanged"
	InterfacesAdded   = ObjectManager + ".InterfacesAdded"
	InterfacesRemoved = ObjectManager + ".InterfacesRemoved"
)

// An error's name is one of these, followed by its kind.
const (
	ErrorPrefix         = BusName + ".Error."
	StandardErrorPrefix = "org.freedesktop.DBus.Error."
)

var (
	//go:embed org.lund.iscsi1.xml
	ownXML []byte
	//go:embed standard.xml
	standardXML []byte
)

// Interfaces returns the description of every interface that lund implements, by name.
func Interfaces() map[string]introspect.Interface {
	all := map[string]introspect.Interface{}
	for _, text := range [][]byte{ownXML, standardXML} {
		var node introspect.Node
		if err := xml.Unmarshal(text, &node); err != nil {
			panic(fmt.Errorf("the embedded introspection XML is broken: %w", err))
		}
		for _, iface := range node.Interfaces {
			all[iface.Name] = iface
		}
	}
	return all
}

// VolumePath returns the object of the named volume. Every byte but a letter or a digit
// becomes _xx, the underscore too, so no two names share an object.
func VolumePath(name string) dbus.ObjectPath {
	var b strings.Builder
	for _, c := range []byte(name) {
		if ('0' <= c && c <= '9') || ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z') {
			b.WriteByte(c)
		} else {
			fmt.Fprintf(&b, "_%02x", c)
		}
	}
	if name == "" {
		b.WriteByte('_') // a path has no empty elements
	}
	return VolumesPath + "/" + dbus.ObjectPath(b.String())
}
