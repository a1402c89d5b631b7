package service

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/godbus/dbus/v5"
	"github.com/godbus/dbus/v5/introspect"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/api"
)

func TestServiceAgreesWithTheXML(t *testing.T) {
	f := start(t)
	var names []string
	for _, iface := range api.Interfaces() {
		for _, m := range iface.Methods {
			names = append(names, iface.Name+"."+m.Name)
		}
	}
	slices.Sort(names)
	if got := slices.Sorted(maps.Keys(methods)); !slices.Equal(got, names) {
		t.Errorf("implemented: %v\ndescribed: %v", got, names)
	}

	replies := make(chan string, 1)
	conn, err := dbus.ConnectSystemBus(dbus.WithIncomingInterceptor(func(msg *dbus.Message) {
		if msg.Type == dbus.TypeMethodReply && header[string](msg, dbus.FieldSender) != "org.freedesktop.DBus" {
			replies <- header[dbus.Signature](msg, dbus.FieldSignature).String()
		}
	}))
	must(t, err)
	defer conn.Close()
	for _, m := range api.Interfaces()[api.Manager].Methods {
		must(t, conn.Object(api.BusName, api.ManagerPath).Call(api.Manager+"."+m.Name, 0, validArgs(m.Name, nil)...).Err)
		if got, want := <-replies, signature(api.Manager, m.Name, "out"); got != want {
			t.Errorf("%s returns %q, and the XML says %q", m.Name, got, want)
		}
	}

	for iface, path := range map[string]dbus.ObjectPath{api.Manager: api.ManagerPath, api.Volume: api.VolumePath("db")} {
		var all dict
		must(t, f.callAt(path, api.Properties+".GetAll", iface).Store(&all))
		got, want := map[string]string{}, map[string]string{}
		for name, value := range all {
			got[name] = value.Signature().String()
		}
		for _, property := range api.Interfaces()[iface].Properties {
			want[property.Name] = property.Type
		}
		if !maps.Equal(got, want) {
			t.Errorf("%s has %v\nand the XML says %v", iface, got, want)
		}
	}
}

func TestListingsAgreeWithGetVolume(t *testing.T) {
	f := start(t)
	f.engine.set(healthy("a/b"))
	var path dbus.ObjectPath
	must(t, f.call("GetVolume", "a/b").Store(&path))
	var rows []dict
	must(t, f.call("ListVolumes").Store(&rows))
	if len(rows) != 2 || rows[0]["Path"].Value() != path {
		t.Fatalf("rows are %v; want %s first of two", rows, path)
	}
	if p := rows[0]["Paths"].Value().([]dict)[0]; p["since"].Value() != uint64(1234) || p["next_try"].Value() != uint64(0) {
		t.Errorf("the path's times are wrong: %v", p)
	}
	var objects map[dbus.ObjectPath]map[string]dict
	must(t, f.callAt(api.ManagerPath, api.ObjectManager+".GetManagedObjects").Store(&objects))
	if len(objects) != 2 || objects[path][api.Volume]["Name"].Value() != "a/b" {
		t.Errorf("the objects are %v", objects)
	}
}

func TestEngineErrorsKeepTheirNames(t *testing.T) {
	f := start(t)
	for name, cause := range map[string]error{
		"org.lund.iscsi1.Error.Busy":    fmt.Errorf("cannot detach: %w", volume.Errorf(volume.Busy, "held")),
		"org.lund.iscsi1.Error.Timeout": context.DeadlineExceeded,
		"org.lund.iscsi1.Error.Failed":  errors.New("no name"),
		invalidArgs:                     volume.Errorf(volume.InvalidArgs, "bad"),
	} {
		f.engine.do(func(context.Context) error { return cause })
		wantError(t, f.callWith("Detach", nil).Err, name, cause.Error())
	}
}

func TestWrongCallsGetStandardErrors(t *testing.T) {
	f, db := start(t), api.VolumePath("db")
	for _, test := range []struct {
		call *dbus.Call
		name string
	}{
		{f.call("Attach", "db"), "InvalidArgs"},
		{f.call("Repair", 1), "InvalidArgs"},
		{f.call("Explode"), "UnknownMethod"},
		{f.callAt(db, api.Manager+".ListVolumes"), "UnknownInterface"},
		{f.callAt(api.VolumePath("absent"), api.Properties+".GetAll", ""), "UnknownObject"},
		{f.callAt(db, api.Properties+".Get", api.Volume, "Secret"), "UnknownProperty"},
		{f.callAt(db, api.Properties+".Set", api.Volume, "Name", dbus.MakeVariant("x")), "PropertyReadOnly"},
	} {
		wantError(t, test.call.Err, api.StandardErrorPrefix+test.name, "")
	}
	wantError(t, f.call("GetVolume", "absent").Err, "org.lund.iscsi1.Error.NotFound", "absent")
}

func TestAPanicFailsOnlyItsCall(t *testing.T) {
	f := start(t)
	f.engine.do(func(context.Context) error { panic("on purpose") })
	wantError(t, f.callWith("Attach", nil).Err, "org.lund.iscsi1.Error.Failed", "bug")
	must(t, f.call("ListVolumes").Err)
}

func TestTextThatTheBusRefusesIsMended(t *testing.T) {
	f := start(t)
	const bad, mended = "a\xffb\x00c", "a\uFFFDb\uFFFDc"
	status := healthy("db")
	status.Reason, status.Labels, status.Paths[0].LastError = bad, map[string]string{bad: bad}, bad
	f.engine.set(status)
	var reason string
	must(t, f.callAt(api.VolumePath("db"), api.Properties+".Get", api.Volume, "Reason").Store(&reason))
	if reason != mended {
		t.Errorf("the reason is %q", reason)
	}
	must(t, f.call("ListVolumes").Err)
	f.engine.do(func(context.Context) error { return errors.New(bad) })
	wantError(t, f.callWith("Detach", nil).Err, "org.lund.iscsi1.Error.Failed", mended)
}

func TestAReplyTooBigForTheBusIsAnError(t *testing.T) {
	f := prepare(t)
	labels := map[string]string{"note": strings.Repeat("x", 60<<10)}
	for i := range 600 {
		f.engine.set(volume.Status{Name: fmt.Sprint(i), Labels: labels})
	}
	f.run()
	wantError(t, f.call("ListVolumes").Err, api.StandardErrorPrefix+"LimitsExceeded", "too big")
	must(t, f.call("GetVolume", "db").Err)
}

// tree returns the objects at and below path, as busctl tree finds them.
func (f *fixture) tree(path dbus.ObjectPath) []dbus.ObjectPath {
	var text string
	if err := f.callAt(path, api.Introspectable+".Introspect").Store(&text); err != nil {
		wantError(f.t, err, api.StandardErrorPrefix+"UnknownObject", "churn")
		return nil
	}
	var node introspect.Node
	must(f.t, xml.Unmarshal([]byte(text), &node))
	paths := []dbus.ObjectPath{path}
	for _, child := range node.Children {
		paths = append(paths, f.tree(dbus.ObjectPath(strings.TrimSuffix(string(path), "/")+"/"+child.Name))...)
	}
	return paths
}

func TestTheTreeCanBeWalkedWhileVolumesComeAndGo(t *testing.T) {
	f := start(t)
	ctx, cancel := context.WithCancel(t.Context())
	var churn sync.WaitGroup
	defer churn.Wait()
	defer cancel()
	for i := range 4 {
		churn.Go(func() {
			for name := fmt.Sprint("churn", i); ctx.Err() == nil; {
				if err := errors.Join(
					f.call("Attach", name, target, []string{"192.0.2.17"}, uint64(0), opts{}).Err,
					f.call("Detach", name, opts{}).Err,
				); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	want := []dbus.ObjectPath{"/", "/org", "/org/lund", "/org/lund/iscsi1", "/org/lund/iscsi1/volume", "/org/lund/iscsi1/volume/db"}
	for range 30 {
		got := slices.DeleteFunc(f.tree("/"), func(path dbus.ObjectPath) bool { return strings.Contains(string(path), "churn") })
		if !slices.Equal(got, want) {
			t.Fatalf("the tree is %v", got)
		}
	}
}
