package pathplan

import (
	"testing"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// A release's sessions outlive the upgrade, and are known by these names.
func TestIfaceNamesDoNotChange(t *testing.T) {
	chap := volume.CHAP{User: "host", Secret: "a-secret"}
	for want, spec := range map[string]volume.Spec{"lund": {}, "lund-41b8029aaf01": {CHAP: chap}, "lund-a2a01126597d": {Exclusive: true}} {
		got := ifaceName([]byte("a key"), "", records.Record{Spec: spec})
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
