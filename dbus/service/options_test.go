package service

import (
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
)

func secretFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "secret")
	must(t, os.WriteFile(path, []byte("from-a-file\n"), 0o600))
	return path
}

func TestOptionsReachTheEngine(t *testing.T) {
	f, file := start(t), secretFile(t)
	attachWith := func(edit func(*volume.Spec, *volume.Wait)) attachRequest {
		r := attachRequest{
			volume.Spec{Name: "db", Target: target, Portals: []volume.Portal{portal}, LUN: 3, RideOut: defaults.RideOut},
			defaults.Wait,
		}
		r.Spec.Given.Portals = true
		edit(&r.Spec, &r.Wait)
		return r
	}
	other := volume.Portal{Host: "2001:db8::1", Port: 3260}
	timeout := defaults.Wait.Timeout
	for _, test := range []struct {
		name, method string
		options      opts
		want         any
	}{
		{"defaults are the engine's", "Attach", nil, attachWith(func(*volume.Spec, *volume.Wait) {})},
		{"any integer type", "Attach", opts{"min_paths": byte(3), "grace": int16(0), "timeout": uint64(5), "ride_out": int32(9)},
			attachWith(func(s *volume.Spec, w *volume.Wait) {
				*w, s.RideOut = volume.Wait{MinPaths: 3, Timeout: 5 * time.Second}, volume.RideOut(9*time.Second)
				s.Given.RideOut = true
			})},
		{"durations", "Attach", opts{"grace": 0.25, "timeout": "2m", "ride_out": "forever"},
			attachWith(func(s *volume.Spec, w *volume.Wait) {
				w.Grace, w.Timeout, s.RideOut = time.Second/4, 2*time.Minute, volume.Forever
				s.Given.RideOut = true
			})},
		{"plain values", "Attach", opts{
			"read_only": true, "discover": true, "persistent": true, "wwid": "naa.6001405ABCDEF0123",
			"interfaces": []string{"eth1"}, "initiator_name": "iqn.me", "labels": map[string]string{"pod": "a"},
		}, attachWith(func(s *volume.Spec, _ *volume.Wait) {
			s.ReadOnly, s.Discover, s.Persistent, s.WWID = true, true, true, "36001405abcdef0123"
			s.Interfaces, s.InitiatorName, s.Labels = []string{"eth1"}, "iqn.me", map[string]string{"pod": "a"}
			s.Given = volume.Given{Portals: true, Discover: true, Persistent: true, Interfaces: true, InitiatorName: true, Labels: true}
		})},
		{"keep_existing", "Attach", opts{"keep_existing": true, "persistent": true},
			attachWith(func(s *volume.Spec, _ *volume.Wait) { s.Persistent, s.Given = true, volume.Given{} })},
		{"secrets", "Attach", opts{
			"chap_user": "u", "chap_secret": "s", "chap_user_in": "v", "chap_secret_in_file": file,
			"discovery_chap_user": "d", "discovery_chap_secret_file": file,
		}, attachWith(func(s *volume.Spec, _ *volume.Wait) {
			s.CHAP = volume.CHAP{User: "u", Secret: "s", UserIn: "v", SecretIn: "from-a-file"}
			s.DiscoveryCHAP = volume.CHAP{User: "d", Secret: "from-a-file"}
			s.Given.CHAP, s.Given.DiscoveryCHAP = true, true
		})},
		{"extra paths", "Attach", opts{"extra_paths": []opts{{"portal": "2001:db8::1", "lun": 0}, {"portal": "192.0.2.17", "target": "iqn.b"}}},
			attachWith(func(s *volume.Spec, _ *volume.Wait) {
				s.ExtraPaths = []volume.ExtraPath{{Portal: other, Target: target}, {Portal: portal, Target: "iqn.b", LUN: 3}}
				s.Given.ExtraPaths = true
			})},
		{"nothing", "Update", nil, volume.Change{Timeout: timeout}},
		{"one CHAP option replaces four", "Update", opts{"chap_user": ""}, volume.Change{CHAP: &volume.CHAP{}, Timeout: timeout}},
		{"everything", "Update", opts{
			"portals": []string{"[2001:db8::1]"}, "extra_paths": []opts{{"portal": "192.0.2.17"}}, "ride_out": 0,
			"persistent": false, "labels": opts{"pod": "b"}, "timeout": 1, "discovery_chap_secret_file": file,
		}, volume.Change{
			Portals: &[]volume.Portal{other}, ExtraPaths: &[]volume.ExtraPath{{Portal: portal, Target: target, LUN: 3}},
			RideOut: new(volume.RideOut), Persistent: new(false), Labels: &map[string]string{"pod": "b"},
			Timeout: time.Second, DiscoveryCHAP: &volume.CHAP{Secret: "from-a-file"},
		}},
		{"defaults", "Detach", nil, volume.Detach{Timeout: timeout}},
		{"force", "Detach", opts{"force": true, "timeout": 1}, volume.Detach{Force: true, Timeout: time.Second}},
		{"release", "Detach", opts{"release": true}, volume.Detach{Release: true, Timeout: timeout}},
		{"takeover", "Attach", opts{"exclusive": true, "takeover": "if-dead"},
			attachWith(func(s *volume.Spec, w *volume.Wait) { s.Exclusive, w.Takeover = true, volume.IfDead })},
		{"timeout", "Resize", opts{"timeout": "1h"}, resizeRequest(time.Hour)},
		{"plain CHAP", "Discover", opts{"chap_user": "u", "interface": "eth1", "initiator_name": "iqn.me"},
			volume.Discovery{Portal: portal, Interface: "eth1", InitiatorName: "iqn.me", CHAP: volume.CHAP{User: "u"}, Timeout: timeout}},
		{"discovery CHAP", "Discover", opts{"discovery_chap_user": "u"},
			volume.Discovery{Portal: portal, CHAP: volume.CHAP{User: "u"}, Timeout: timeout}},
	} {
		t.Run(test.method+"/"+test.name, func(t *testing.T) {
			must(t, f.callWith(test.method, test.options).Err)
			if got := f.engine.take(); !reflect.DeepEqual(got, []any{test.want}) {
				t.Errorf("got  %+v\nwant %+v", got, test.want)
			}
		})
	}
}

func TestBadOptionsAreRefusedByName(t *testing.T) {
	f, file := start(t), secretFile(t)
	const secret = "hunter2hunter2"
	for _, test := range []struct {
		method  string
		options opts
		words   string
	}{
		{"Attach", opts{"min_path": 1}, `unknown option "min_path"`},
		{"Attach", opts{"chap_password": secret}, `unknown option "chap_password"`},
		{"Attach", opts{"min_paths": "2"}, "min_paths: expected an integer"},
		{"Attach", opts{"min_paths": -1}, "min_paths: it cannot be negative"},
		{"Attach", opts{"min_paths": uint64(1<<32 + 1)}, "min_paths: it must be from 1 to 32"},
		{"Attach", opts{"grace": "soon"}, "option grace"},
		{"Attach", opts{"grace": math.NaN()}, "option grace"},
		{"Attach", opts{"ride_out": uint64(math.MaxUint64)}, "option ride_out"},
		{"Attach", opts{"read_only": 1}, "option read_only"},
		{"Attach", opts{"wwid": ""}, "option wwid"},
		{"Attach", opts{"labels": opts{"pod": 1}}, `label "pod"`},
		{"Attach", opts{"labels": opts{"pod": strings.Repeat("x", 64<<10)}}, "64 KiB"},
		{"Attach", opts{"interfaces": make([]string, 20000)}, "64 KiB"},
		{"Attach", opts{"extra_paths": []opts{{"lun": 1}}}, "path 1: it has no portal"},
		{"Attach", opts{"extra_paths": []opts{{"portal": "192.0.2.1", "iqn": "x"}}}, `unknown option "iqn"`},
		{"Attach", opts{"chap_secret": []string{secret}}, "option chap_secret"},
		{"Attach", opts{"chap_secret": secret, "chap_secret_file": file}, "not both"},
		{"Attach", opts{"chap_secret_file": file + ".absent"}, "option chap_secret_file"},
		{"Update", opts{"portals": []string{"192.0.2.1:0"}}, "option portals"},
		{"Update", opts{"read_only": true}, `unknown option "read_only"`},
		{"Detach", opts{"timeout": 0}, "timeout: it must be more than 0"},
		{"Resize", opts{"force": true}, `unknown option "force"`},
		{"Discover", opts{"chap_user": "a", "discovery_chap_secret": secret}, "only one set"},
		{"Attach", opts{"exclusive": "true"}, "option exclusive"},
		{"Attach", opts{"takeover": true}, "option takeover: expected a string"},
		{"Attach", opts{"takeover": "always"}, "not never, if-dead or force"},
		{"Update", opts{"exclusive": true}, `unknown option "exclusive"`},
		{"Detach", opts{"release": 1}, "option release"},
		{"Fence", opts{"force": "true"}, "option force"},
		{"Fence", opts{"expected_holder": ""}, "option expected_holder: it is empty"},
		{"Fence", opts{"chap_secret": secret}, `unknown option "chap_secret"`},
		{"Release", opts{"force": true}, `unknown option "force"`},
		{"Qualify", opts{"interfaces": make([]string, 20000)}, "64 KiB"},
	} {
		t.Run(test.words, func(t *testing.T) {
			err := f.callWith(test.method, test.options).Err
			wantError(t, err, invalidArgs, test.words)
			if err != nil && strings.Contains(err.Error(), secret) {
				t.Error("the error reveals the secret")
			}
			if got := f.engine.take(); got != nil {
				t.Errorf("the engine was asked %+v", got)
			}
		})
	}
}
