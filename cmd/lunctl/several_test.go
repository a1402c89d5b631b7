package main

import (
	"encoding/json"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/lund-storage/lund/daemon/volume"
)

// startWithThree has the volumes a and b with the label app=shop, and c without it.
func startWithThree(t *testing.T) (f *fixture, calls *atomic.Int32) {
	f, calls = start(t), new(atomic.Int32)
	for name, app := range map[string]string{"a": "shop", "b": "shop", "c": "mail"} {
		status := degraded()
		status.Name, status.Labels = name, map[string]string{"app": app}
		f.set(status)
	}
	f.do(func() error {
		calls.Add(1)
		return nil
	})
	return f, calls
}

func TestACommandWorksOnTheChosenVolumes(t *testing.T) {
	for command, want := range map[string]string{
		"detach c a a":            "c: detached\na: detached\n",
		"detach --label app=shop": "a: detached\nb: detached\n",
		"detach --all":            "a: detached\nb: detached\nc: detached\n",
	} {
		f, calls := startWithThree(t)
		f.expect(command, result{stdout: want})
		if int(calls.Load()) != strings.Count(want, "\n") {
			t.Errorf("lunctl %s made %d calls", command, calls.Load())
		}
	}
}

func TestNoVolumeIsChosenByMistake(t *testing.T) {
	f, calls := startWithThree(t)
	for command, status := range map[string]int{
		"detach":                    2,
		"detach --label=":           2,
		"detach a --all":            2,
		"detach a --label app=shop": 2,
		"detach --label app=":       0,
		"detach --label other=":     0,
	} {
		got := f.run(command)
		if got.status != status || calls.Load() != 0 {
			t.Fatalf("lunctl %s: got %+v after %d calls", command, got, calls.Load())
		}
	}
}

func TestADryRunMakesNoCall(t *testing.T) {
	f, calls := startWithThree(t)
	for _, command := range []string{"detach a", "detach --all --force", "update a --persistent", "mount a /srv/a", attachDB} {
		got := f.run(command + " --dry-run")
		if got.status != 0 || !strings.Contains(got.stdout, "would change: ") || calls.Load() != 0 {
			t.Fatalf("lunctl %s --dry-run: got %+v after %d calls", command, got, calls.Load())
		}
	}
	f.expect("detach unknown --dry-run", result{stdout: "no change\n"})
}

func TestErrorsInJSON(t *testing.T) {
	f, _ := startWithThree(t)
	f.do(func() error { return volume.Errorf(volume.Conflict, "no") })
	for command, want := range map[string]struct {
		status int
		text   string
	}{
		"detach a":   {1, `{"error": {"kind": "Conflict", "message": "no"}}`},
		"detach a b": {1, `[{"name": "a", "error": {"kind": "Conflict", "message": "no"}}, {"name": "b", "error": {"kind": "Conflict", "message": "no"}}]`},
		"detach":     {2, `{"error": {"kind": "Usage", "message": "detach takes a volume's name, several names, --label or --all"}}`},
	} {
		var printed, wanted any
		err := json.Unmarshal([]byte(want.text), &wanted)
		if err != nil {
			t.Fatal(err)
		}
		got := f.run(command + " --json")
		err = json.Unmarshal([]byte(got.stdout), &printed)
		if err != nil || got.status != want.status || !reflect.DeepEqual(printed, wanted) {
			t.Errorf("lunctl %s --json: got %+v, %v", command, got, err)
		}
	}
}
