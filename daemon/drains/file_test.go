package drains

import (
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
)

// noVolumes is a host without volumes.
type noVolumes struct{ inForce volume.Drains }

func (*noVolumes) Volumes() []volume.Status         { return nil }
func (v *noVolumes) SetDrains(drains volume.Drains) { v.inForce = drains }

var portalDrain = volume.Drain{Portal: volume.Portal{Host: "192.0.2.33", Port: 3260}}

func TestADrainIsInForceAfterARestart(t *testing.T) {
	dir, restarted := t.TempDir(), new(noVolumes)
	keeper, err := Open(dir, new(noVolumes), Network{})
	if err == nil {
		err = keeper.Drain(t.Context(), portalDrain, time.Minute)
	}
	if err == nil {
		_, err = Open(dir, restarted, Network{})
	}
	if err != nil || !reflect.DeepEqual(restarted.inForce, volume.Drains{portalDrain}) {
		t.Errorf("got %+v, %v", restarted.inForce, err)
	}
}

func TestAFileThatCannotBeReadDrainsNothing(t *testing.T) {
	for name, c := range map[string]struct {
		text   string
		isKept bool
	}{
		"damaged": {`{"format": 1, "dra`, false},
		"newer":   {`{"format": 2, "drains": [{"interface": "eth1"}]}`, true},
	} {
		dir, volumes := t.TempDir(), new(noVolumes)
		path := string(fileIn(dir))
		err := os.WriteFile(path, []byte(c.text), 0o600)
		if err != nil {
			t.Fatal(err)
		}
		keeper, err := Open(dir, volumes, Network{})
		if err == nil || len(volumes.inForce) != 0 {
			t.Errorf("%s: got %+v, %v", name, volumes.inForce, err)
		}
		err = keeper.Drain(t.Context(), portalDrain, time.Minute)
		data, _ := os.ReadFile(path)
		if (err != nil) != c.isKept || (string(data) == c.text) != c.isKept {
			t.Errorf("%s: a drain gave %v, and left %s", name, err, data)
		}
	}
}
