package service

import (
	"slices"
	"strings"
	"testing"

	"github.com/lund-storage/lund/daemon/volume"
)

func mountedOn(name, directory string, state volume.MountState) volume.Status {
	status := healthy(name)
	status.Mounts = []volume.MountStatus{{Directory: directory, State: state}}
	return status
}

// asked drains the questions of a call that has returned.
func asked(questions <-chan question) string {
	var all []string
	for len(questions) > 0 {
		q := <-questions
		all = append(all, strings.TrimPrefix(q.action, "org.lund.iscsi1.")+":"+q.volume)
	}
	return strings.Join(all, " ")
}

func (f *fixture) allowVolumes(names ...string) <-chan question {
	return f.questionedPolkit(func(q question) polkitVerdict {
		return polkitVerdict{Authorized: slices.Contains(names, q.volume)}
	})
}

func (f *fixture) wantDenied(method string, options opts) {
	f.t.Helper()
	wantError(f.t, f.callWith(method, options).Err, accessDenied, "polkit does not grant")
	got := f.engine.take()
	if got != nil {
		f.t.Errorf("the engine was asked %+v", got)
	}
}

func TestUnmountNeedsPermissionForEveryVolumeThatListsTheDirectory(t *testing.T) {
	f := startForStranger(t)
	f.engine.set(mountedOn("a-dormant", "/srv/db", volume.MountDormant))
	f.engine.set(mountedOn("db", "/srv/db", volume.Mounted))
	f.engine.set(mountedOn("elsewhere", "/srv/other", volume.Mounted))
	f.allowVolumes("a-dormant")
	f.wantDenied("Unmount", nil)

	f.engine.remove("db")
	must(t, f.callWith("Unmount", nil).Err)
}

func TestNewCredentialsNeedPermissionForTheOtherVolumesOfTheTarget(t *testing.T) {
	f := startForStranger(t)
	neighbour := healthy("logs")
	neighbour.Target = strings.ToUpper(target)
	f.engine.set(neighbour)
	f.allowVolumes("db")
	for _, method := range []string{"Update", "Attach"} {
		f.wantDenied(method, opts{"chap_user": "u", "chap_secret": "s"})
		f.wantDenied(method, opts{"chap_user": ""})
	}
}

func TestPolkitIsAskedOnlyAboutVolumesThatACallCanChange(t *testing.T) {
	f := startForStranger(t)
	stranger := healthy("stranger")
	stranger.Target = "iqn.other"
	f.engine.set(stranger)
	f.engine.set(healthy("logs"))
	questions := f.fakePolkit(polkitVerdict{Authorized: true})
	for _, test := range []struct {
		method  string
		options opts
		want    string
	}{
		{"Update", opts{"chap_user": ""}, "update:db update:logs"},
		{"Update", opts{"discovery_chap_user": "", "ride_out": 1}, "update:db"},
		{"Attach", opts{"chap_user": "", "directory": "/srv/db"}, "attach:db mount:db attach:logs"},
		{"Attach", opts{"chap_user": "", "keep_existing": true}, "attach:db"},
		{"Detach", nil, "detach:other"},
	} {
		must(t, f.callWith(test.method, test.options).Err)
		got := asked(questions)
		if got != test.want {
			t.Errorf("%s with %v: got %s, want %s", test.method, test.options, got, test.want)
		}
	}

	f.engine.remove("db") // a new volume passes no credentials on
	must(t, f.callWith("Attach", opts{"chap_user": ""}).Err)
	got := asked(questions)
	if got != "attach:db" {
		t.Errorf("a first attach: got %s", got)
	}
}

func TestAVolumeThatComesWhilePolkitDecidesIsAskedAboutToo(t *testing.T) {
	f := startForStranger(t)
	f.engine.set(mountedOn("db", "/srv/db", volume.MountDormant))
	f.questionedPolkit(func(q question) polkitVerdict {
		f.engine.set(mountedOn("late", "/srv/db", volume.Mounted))
		return polkitVerdict{Authorized: q.volume == "db"}
	})
	f.wantDenied("Unmount", nil)
}
