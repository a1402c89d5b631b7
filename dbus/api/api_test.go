package api

import (
	"testing"

	"github.com/godbus/dbus/v5"
)

func TestEveryArgumentIsNamedAndTyped(t *testing.T) {
	for _, name := range []string{Manager, Volume, Peer, Introspectable, Properties, ObjectManager} {
		iface, ok := Interfaces()[name]
		if !ok {
			t.Errorf("%s is not described", name)
		}
		for _, method := range iface.Methods {
			for i, arg := range method.Args {
				if _, err := dbus.ParseSignature(arg.Type); err != nil || arg.Name == "" || arg.Direction == "" {
					t.Errorf("%s.%s: argument %d is %+v", name, method.Name, i, arg)
				}
			}
		}
	}
}

func TestNoTwoNamesShareAnObject(t *testing.T) {
	seen := map[dbus.ObjectPath]string{}
	for _, name := range []string{"", "_", "db", "DB", "a-b", "a_b", "a.b", "a/b", "a_2db", "a_5f2db", "é", "\xff", "/", ".."} {
		path := VolumePath(name)
		if other, taken := seen[path]; taken || !path.IsValid() {
			t.Errorf("%q gives %s, which is invalid or also that of %q", name, path, other)
		}
		seen[path] = name
	}
}
