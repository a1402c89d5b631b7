package service

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/api"
	"github.com/lund-storage/lund/dbus/bustest"
)

func TestLUNsWithNoNameReachTheEngine(t *testing.T) {
	f := start(t)
	check := func(err error, want any) {
		t.Helper()
		must(t, err)
		if got := f.engine.take(); !reflect.DeepEqual(got, []any{want}) {
			t.Errorf("got  %+v\nwant %+v", got, want)
		}
	}
	plain := volume.Spec{Target: target, Portals: []volume.Portal{portal}, LUN: 3}
	check(f.callWith("Fence", nil).Err, fenceRequest{[]volume.Spec{plain}, volume.Fence{Timeout: defaults.Wait.Timeout}})
	check(f.callWith("Release", nil).Err, releaseRequest{plain, defaults.Wait.Timeout})

	options := opts{
		"wwid": "naa.6001405abcdef0123", "discover": true, "interfaces": []string{"eth1"}, "initiator_name": "iqn.me",
		"extra_paths": []opts{{"portal": "192.0.2.17", "target": "iqn.b"}},
		"chap_user":   "u", "chap_secret_file": secretFile(t), "discovery_chap_user": "d", "discovery_chap_secret": "s",
	}
	full := plain
	full.WWID, full.Discover, full.Interfaces, full.InitiatorName = "36001405abcdef0123", true, []string{"eth1"}, "iqn.me"
	full.ExtraPaths = []volume.ExtraPath{{Portal: portal, Target: "iqn.b", LUN: 3}}
	full.CHAP, full.DiscoveryCHAP = volume.CHAP{User: "u", Secret: "from-a-file"}, volume.CHAP{User: "d", Secret: "s"}
	check(f.call("Fence", []opts{lunRow(options), lunRow(nil)}, opts{"expected_holder": "host-2", "force": true, "timeout": 1}).Err,
		fenceRequest{[]volume.Spec{full, plain}, volume.Fence{ExpectedHolder: "host-2", Force: true, Timeout: time.Second}})
	options["timeout"] = "1m"
	check(f.callWith("Release", options).Err, releaseRequest{full, time.Minute})
	check(f.callWith("Qualify", options).Err, qualifyRequest{full, time.Minute})
}

func TestOneBadLUNStopsAFence(t *testing.T) {
	f := start(t)
	large := strings.Repeat("x", 64<<10)
	for _, test := range []struct {
		changes opts
		words   string
	}{
		{opts{"target": nil}, "target is missing"},
		{opts{"portals": nil}, "portals is missing"},
		{opts{"lun": nil}, "lun is missing"},
		{opts{"lun": -1}, "option lun"},
		{opts{"portals": []string{"192.0.2.1:0"}}, "option portals"},
		{opts{"force": true}, `unknown option "force"`},
		{opts{"initiator_name": large}, "the options are larger than 64 KiB"},
		{opts{"extra_paths": []opts{{"portal": "192.0.2.1", "target": large}}}, "the options are larger than 64 KiB"},
	} {
		wantError(t, f.call("Fence", []opts{lunRow(nil), lunRow(test.changes)}, opts{}).Err, invalidArgs, "entry 2 of luns: "+test.words)
	}
	if got := f.engine.take(); got != nil {
		t.Errorf("the engine was asked %+v", got)
	}
}

func TestAFailedCheckIsAFinding(t *testing.T) {
	var rows []dict
	must(t, start(t).callWith("Qualify", nil).Store(&rows))
	if want := []dict{{"check": text("abort"), "verdict": text("failed"), "detail": text("no\uFFFD")}}; !reflect.DeepEqual(rows, want) {
		t.Errorf("got %v", rows)
	}
}

func TestAnEvictionIsSignalled(t *testing.T) {
	f := start(t)
	signals := f.subscribe()
	status := healthy("db")
	status.Exclusive, status.Health, status.Holder, status.Keys = true, volume.HealthFenced, "another host", []string{"0x1"}
	f.engine.set(status)
	got := map[string]any{}
	for name, value := range bustest.Receive(t, signals).Body[1].(dict) {
		got[name] = value.Value()
	}
	if want := (opts{"Exclusive": true, "Health": "fenced", "Holder": "another host", "Keys": []string{"0x1"}}); !reflect.DeepEqual(got, want) {
		t.Errorf("the signal carries %v", got)
	}
}

func TestACallNeedsEveryActionThatItsOptionsCallForAndNoOther(t *testing.T) {
	f := startForStranger(t)
	var granted atomic.Pointer[[]string]
	f.decidingPolkit(func(action string) polkitVerdict {
		return polkitVerdict{Authorized: slices.Contains(*granted.Load(), strings.TrimPrefix(action, api.BusName+"."))}
	})
	all := []string{"attach", "detach", "mount", "fence", "force", "release"}
	for _, test := range []struct {
		method  string
		options opts
		needs   string
	}{
		{"Attach", opts{"exclusive": true, "takeover": "never"}, "attach"},
		{"Attach", opts{"exclusive": true, "takeover": "if-dead"}, "attach fence"},
		{"Attach", opts{"exclusive": true, "takeover": "force"}, "attach fence force"},
		{"Attach", opts{"exclusive": true, "takeover": " Force", "directory": "/srv/db"}, "attach mount fence force"},
		{"Detach", opts{"release": false, "force": true}, "detach"},
		{"Detach", opts{"release": true}, "detach release"},
		{"Fence", opts{"force": false}, "fence"},
		{"Fence", opts{"force": true}, "fence force"},
		{"Release", nil, "release"},
		{"Qualify", nil, "release"},
	} {
		t.Run(fmt.Sprint(test.method, test.options), func(t *testing.T) {
			needs := strings.Fields(test.needs)
			for _, missing := range needs {
				granted.Store(new(slices.DeleteFunc(slices.Clone(all), func(action string) bool { return action == missing })))
				wantError(t, f.callWith(test.method, test.options).Err, accessDenied, api.BusName+"."+missing)
				if got := f.engine.take(); got != nil {
					t.Errorf("without %s, the engine was asked %+v", missing, got)
				}
			}
			granted.Store(&needs)
			must(t, f.callWith(test.method, test.options).Err)
			f.engine.take()
		})
	}
}
