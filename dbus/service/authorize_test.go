package service

import (
	"slices"
	"testing"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/dbus/api"
	"github.com/lund-storage/lund/dbus/bustest"
)

var guarded = map[string]string{
	"Attach": "attach", "Detach": "detach", "Update": "update", "Repair": "repair", "Resize": "resize", "Discover": "discover",
	"Mount": "mount", "Unmount": "mount", "Fence": "fence", "Release": "release", "Qualify": "release",
	"Adopt": "adopt", "ListAdoptable": "adopt", "ListLeaks": "leaks", "RemoveLeaks": "leaks",
	"ListLuns": "discover", "Drain": "drain", "Undrain": "drain", "Recover": "recover", "Trim": "trim",
}

type question struct {
	subject, action, volume, directory string
	flags                              uint32
}

// fakePolkit gives every question the same verdict.
func (f *fixture) fakePolkit(verdict polkitVerdict) <-chan question {
	return f.decidingPolkit(func(string) polkitVerdict { return verdict })
}

func (f *fixture) decidingPolkit(decide func(action string) polkitVerdict) <-chan question {
	return f.questionedPolkit(func(q question) polkitVerdict { return decide(q.action) })
}

func (f *fixture) questionedPolkit(decide func(question) polkitVerdict) <-chan question {
	questions := make(chan question, 100)
	check := func(subject polkitSubject, action string, details map[string]string, flags uint32, _ string) (polkitVerdict, *dbus.Error) {
		name, _ := subject.Details["name"].Value().(string)
		q := question{subject.Kind + " " + name, action, details["volume"], details["directory"], flags}
		questions <- q
		return decide(q), nil
	}
	conn := f.bus.Connect()
	must(f.t, conn.ExportMethodTable(map[string]any{"CheckAuthorization": check},
		"/org/freedesktop/PolicyKit1/Authority", "org.freedesktop.PolicyKit1.Authority"))
	_, err := conn.RequestName("org.freedesktop.PolicyKit1", 0)
	must(f.t, err)
	return questions
}

func TestStrangersOnlyReadUnlessPolkitAgrees(t *testing.T) {
	for name, verdict := range map[string]*polkitVerdict{"absent": nil, "no": {}, "challenge": {Challenge: true}} {
		t.Run(name, func(t *testing.T) {
			f := startForStranger(t)
			if verdict != nil {
				f.fakePolkit(*verdict)
			}
			for method := range guarded {
				wantError(t, f.callWith(method, nil).Err, accessDenied, "root")
				wantError(t, f.callAt(api.ManagerPath, method, validArgs(method, nil)...).Err, accessDenied, "root")
			}
			if got := f.engine.take(); got != nil {
				t.Errorf("the engine was asked %+v", got)
			}
			must(t, f.call("ListVolumes").Err)
			must(t, f.call("GetVolume", "db").Err)
			must(t, f.callAt(api.VolumePath("db"), api.Properties+".GetAll", api.Volume).Err)
		})
	}
}

func TestPolkitIsAskedAboutTheCallerAndTheVerb(t *testing.T) {
	f := startForStranger(t)
	questions := f.fakePolkit(polkitVerdict{Authorized: true})
	for method, action := range guarded {
		must(t, f.callWith(method, nil).Err)
		want := question{subject: "system-bus-name " + f.conn.Names()[0], action: "org.lund.iscsi1." + action}
		if action == "mount" {
			want.directory = "/srv/db"
		}
		if !slices.Contains([]string{"Discover", "Unmount", "Fence", "Release", "Qualify", "ListAdoptable", "ListLeaks", "RemoveLeaks", "ListLuns", "Drain", "Undrain"}, method) {
			want.volume = validArgs(method, nil)[0].(string)
		}
		if got := bustest.Receive(t, questions); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestAPreviewNeedsWhatItsMethodNeeds(t *testing.T) {
	f := startForStranger(t)
	questions := f.fakePolkit(polkitVerdict{})
	for _, method := range []string{"Attach", "Detach", "Update", "Resize", "Mount", "Fence", "Release", "Drain", "Recover", "Trim"} {
		var arguments []dbus.Variant
		for _, argument := range validArgs(method, opts{}) {
			arguments = append(arguments, dbus.MakeVariant(argument))
		}
		wantError(t, f.call("Preview", method, arguments).Err, accessDenied, "root")
		if got := bustest.Receive(t, questions); got.action != "org.lund.iscsi1."+guarded[method] {
			t.Errorf("the preview of %s asked for %s", method, got.action)
		}
	}
}

func TestPolkitPromptsOnlyIfTheCallerAllows(t *testing.T) {
	f := startForStranger(t)
	questions := f.fakePolkit(polkitVerdict{Authorized: true})
	f.conn.Send(&dbus.Message{
		Type: dbus.TypeMethodCall, Flags: dbus.FlagAllowInteractiveAuthorization, Body: []any{""},
		Headers: map[dbus.HeaderField]dbus.Variant{
			dbus.FieldDestination: dbus.MakeVariant(api.BusName),
			dbus.FieldPath:        dbus.MakeVariant(api.ManagerPath),
			dbus.FieldMember:      dbus.MakeVariant("Repair"),
			dbus.FieldSignature:   dbus.MakeVariant(dbus.SignatureOf("")),
		},
	}, nil)
	if got := bustest.Receive(t, questions); got.flags != 1 {
		t.Errorf("polkit got flags %d", got.flags)
	}
}

func TestRootNeedsNoPolkit(t *testing.T) {
	f := start(t)
	f.fakePolkit(polkitVerdict{})
	must(t, f.callWith("Attach", nil).Err)
}

func TestSecretFilesAreForRootEvenIfPolkitAgrees(t *testing.T) {
	f, file := startForStranger(t), secretFile(t)
	f.fakePolkit(polkitVerdict{Authorized: true})
	for _, option := range []string{"chap_secret_file", "chap_secret_in_file", "discovery_chap_secret_file", "discovery_chap_secret_in_file"} {
		for _, method := range []string{"Attach", "Update", "Discover", "Release", "Qualify"} {
			wantError(t, f.callWith(method, opts{option: file}).Err, accessDenied, option)
		}
		wantError(t, f.call("Fence", []opts{lunRow(nil), lunRow(opts{option: file})}, opts{}).Err, accessDenied, option)
	}
	if got := f.engine.take(); got != nil {
		t.Errorf("the engine was asked %+v", got)
	}
}
