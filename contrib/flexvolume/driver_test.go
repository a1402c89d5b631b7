package flexvolume

import (
	"context"
	"encoding/base64"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/lund-storage/lund/daemon/volume"
)

func TestCallsThatNeedNoLund(t *testing.T) {
	f := start(t)
	f.stop()
	if attach, said := f.expect("Success", "", "init").Capabilities["attach"]; attach || !said {
		t.Error("init must say attach:false, since kubelet assumes true")
	}
	for _, call := range []string{"getvolumename", "expandvolume", "mountdevice", "--help"} {
		f.expect("Not supported", "", call, kubelet(nil))
	}
	f.expect("Failure", "Unavailable", "mount", f.dir, kubelet(nil))
	f.expect("Failure", "Unavailable", "unmount", f.dir)
}

func TestAReadOnlyPodNeverFormatsAndMayJoinAWriter(t *testing.T) {
	f := start(t)
	readOnly := opts{"kubernetes.io/readwrite": "ro", "format": "true"}
	if got := f.mount(readOnly); !got.ReadOnly || !reflect.DeepEqual(*got.Mount, volume.Mount{Directory: f.dir, ReadOnly: true, Once: true, AssumeUnmounted: true, KeepExisting: true}) {
		t.Errorf("got %+v with mount %+v", got, got.Mount)
	}
	if f.mount(opts{"options": "ro"}).Mount.Format {
		t.Error("a mount with option ro would format")
	}
	f.has(volume.Status{State: volume.Attached})
	f.failOnce(volume.Conflict, "it is writable")
	f.expect("Success", "", "mount", f.dir, kubelet(readOnly))
	if got := f.take()[1].(attachment); got.ReadOnly || got.Exclusive || !reflect.DeepEqual(*got.Mount, volume.Mount{Directory: f.dir, Options: []string{"ro"}, Once: true, AssumeUnmounted: true, KeepExisting: true}) {
		t.Errorf("got %+v with mount %+v", got, got.Mount)
	}
	f.failOnce(volume.Conflict, "it is read-only")
	f.expect("Failure", "Conflict: it is read-only", "mount", f.dir, kubelet(nil))
	f.failOnce(volume.Unreachable, "no portal answers")
	f.expect("Failure", "Unreachable", "mount", f.dir, kubelet(readOnly))
}

func TestAReadOnlyPodJoinsAnExclusiveWriterAndNeverReserves(t *testing.T) {
	writer := volume.Status{State: volume.Attached, Exclusive: true, WWID: "36001405abcdef0123"}
	dormant := volume.Status{State: volume.Dormant, Exclusive: true}
	for title, test := range map[string]struct {
		volume  *volume.Status
		answers []volume.Kind // after the first Conflict; then success
		calls   string
		failure string
	}{
		"a writer":             {&writer, nil, "attach mount", ""},
		"it has left":          {nil, nil, "attach attach", ""},
		"it leaves meanwhile":  {&writer, []volume.Kind{volume.NotFound}, "attach mount attach", ""},
		"it is fenced":         {&writer, []volume.Kind{volume.Fenced}, "attach mount", "Fenced"},
		"another disk":         {&volume.Status{Exclusive: true, WWID: "36001405abcdef9999"}, nil, "attach", "Conflict"},
		"another cause":        {&volume.Status{ReadOnly: true}, nil, "attach", "Conflict"},
		"alone after a reboot": {&dormant, nil, "attach unmount attach", ""},
		"first after a reboot": {&dormant, []volume.Kind{"", volume.Conflict}, "attach unmount attach", "waits for the others"},
	} {
		t.Run(title, func(t *testing.T) {
			f := start(t)
			if test.volume != nil {
				f.has(*test.volume)
			}
			answers := append([]volume.Kind{volume.Conflict}, test.answers...)
			f.do(func(_ context.Context, call int) error {
				if call > len(answers) || answers[call-1] == "" {
					return nil
				}
				return volume.Errorf(answers[call-1], "as asked")
			})
			status := "Success"
			if test.failure != "" {
				status = "Failure"
			}
			f.expect(status, test.failure, "mount", f.dir, kubelet(opts{"kubernetes.io/readwrite": "ro", "exclusive": "true", "wwid": writer.WWID}))
			got := readOnlyCalls(t, f)
			if got != test.calls {
				t.Errorf("the calls were %q, want %q", got, test.calls)
			}
		})
	}
}

// readOnlyCalls names the calls that lund got, and fails the test if one could write or reserve.
func readOnlyCalls(t *testing.T, f *fixture) string {
	t.Helper()
	var calls []string
	for _, asked := range f.take() {
		call := "unmount"
		harmless := asked == any(f.dir)
		switch asked := asked.(type) {
		case attachment:
			call = "attach"
			harmless = asked.ReadOnly && !asked.Exclusive && asked.Takeover == volume.Never
		case volume.Mount:
			call = "mount"
			harmless = reflect.DeepEqual(asked, volume.Mount{Directory: f.dir, ReadOnly: true, Once: true, AssumeUnmounted: true, KeepExisting: true})
		}
		calls = append(calls, call)
		if !harmless {
			t.Errorf("lund was asked %+v", asked)
		}
	}
	return strings.Join(calls, " ")
}

func TestATargetThatCannotFenceIsNotUsedUntilTheOptionsSaySo(t *testing.T) {
	f := start(t)
	f.failOnce(volume.Unsupported, "no reservations")
	r := f.expect("Failure", "Unsupported: no reservations", "mount", f.dir, kubelet(nil))
	if !strings.Contains(r.Message, `exclusive: "false"`) || !strings.Contains(r.Message, "second node") || len(f.take()) != 1 {
		t.Errorf("got %q, or a second call", r.Message)
	}
	f.failOnce(volume.Unsupported, "write-protected")
	if r := f.expect("Failure", "write-protected", "mount", f.dir, kubelet(opts{"exclusive": "false"})); strings.Contains(r.Message, "exclusive") {
		t.Errorf("got %q", r.Message)
	}
}

func TestOnlyTheParentIsResolved(t *testing.T) {
	f := start(t)
	top := filepath.Dir(f.dir)
	if os.Mkdir(top+"/real", 0o700) != nil || os.Symlink("real", top+"/link") != nil || os.Symlink(top, top+"/real/last") != nil {
		t.Fatal("cannot make the directories")
	}
	for _, below := range []string{"/data", "/last", "/gone/too/data"} {
		f.dir = top + "/link" + below
		if got := f.mount(nil).Mount.Directory; got != top+"/real"+below {
			t.Errorf("mount of %s reached %s", f.dir, got)
		}
		f.expect("Success", "", "unmount", f.dir)
		if got := f.take(); !reflect.DeepEqual(got, []any{top + "/real" + below}) {
			t.Errorf("unmount of %s reached %s", f.dir, got)
		}
	}
}

func TestFailuresHoldNoSecret(t *testing.T) {
	f := start(t)
	options := kubelet(opts{session + "username": "db", session + "password": secret})
	f.failOnce(volume.AuthenticationFailed, "db with "+secret+" or "+base64.StdEncoding.EncodeToString([]byte(secret)))
	f.expect("Failure", "AuthenticationFailed: db with (secret) or (secret)", "mount", f.dir, options)
	f.driver.lund = nil
	f.expect("Failure", "has a bug", "mount", f.dir, options)
}

func TestCallsEndThoughLundIsStuck(t *testing.T) {
	f := start(t)
	f.driver.margin = 0
	f.do(func(ctx context.Context, _ int) error {
		<-ctx.Done()
		return ctx.Err()
	})
	f.expect("Failure", "Timeout", "mount", f.dir, kubelet(opts{"timeout": "50ms"}))
}

func TestACallIsRepeatedWhileLundRestartsButNotForEver(t *testing.T) {
	f := start(t)
	f.failOnce(volume.HostNotReady, "lund is stopping")
	f.expect("Success", "", "mount", f.dir, kubelet(nil))
	f.do(func(context.Context, int) error { return volume.Errorf(volume.HostNotReady, "no iscsid") })
	f.expect("Failure", "no iscsid", "mount", f.dir, kubelet(nil))
}

func TestExpandSucceedsOnlyOnceTheLUNHasGrown(t *testing.T) {
	f := start(t)
	f.has(volume.Status{Name: name})
	options := kubelet(opts{"chapAuthSession": "true"}) // kubelet sends no secrets here
	f.expect("Success", "", "expandfs", options, "", "", "2048", "1024")
	f.expect("Failure", "grow it on the array", "expandfs", options, "", "", "4096", "1024")
	if got := f.take(); !reflect.DeepEqual(got, []any{name, name}) {
		t.Errorf("lund was asked %+v", got)
	}
}
