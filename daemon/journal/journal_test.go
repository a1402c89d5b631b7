package journal

import (
	"errors"
	"log/slog"
	"maps"
	"testing"

	"github.com/coreos/go-systemd/v22/journal"
)

func TestEntryHasFieldsAndASafeMessage(t *testing.T) {
	sent := 0
	log := slog.New(&handler{send: func(message string, priority journal.Priority, fields map[string]string) error {
		sent++
		if want := `db: 192.0.2.1:3260: path down (next-try=4): a\nb\x1b[2J`; message != want || priority != journal.PriWarning {
			t.Errorf("got %q at %d, want %q", message, priority, want)
		}
		if want := map[string]string{
			"SYSLOG_IDENTIFIER": "journal.test", "VOLUME": "db", "TARGET": "iqn", "PORTAL": "192.0.2.1:3260", "ADDRESS": "192.0.2.1",
			"NEXT_TRY": "4", "ERROR": `a\nb\x1b[2J`,
		}; !maps.Equal(fields, want) {
			t.Errorf("got %v, want %v", fields, want)
		}
		return nil
	}}).With("volume", "db", "target", "iqn")
	log.Debug("below the level")
	log.Warn("path down", "portal", "192.0.2.1:3260", "next-try", 4, "error", errors.New("a\nb\x1b[2J"))
	if sent != 1 {
		t.Errorf("sent %d entries", sent)
	}
}
