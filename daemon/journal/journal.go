// Package journal writes logs to the systemd journal, with each attribute as a field, so that
// "journalctl VOLUME=db" finds one volume's story.
package journal

import (
	"context"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/journal"

	"github.com/lund-storage/lund/daemon/volume"
)

// New returns a logger for the journal if systemd started this process, or else for standard error.
// The process calls flush before it exits.
func New(level slog.Level) (_ *slog.Logger, flush func()) {
	if ours, _ := journal.StderrIsJournalStream(); !ours {
		return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level})), func() {}
	}
	send, flush := queued(journal.Send, queueLength)
	return slog.New(&handler{level: level, send: send}), flush
}

func commonFields() map[string]string {
	return map[string]string{"SYSLOG_IDENTIFIER": filepath.Base(os.Args[0])}
}

type handler struct {
	level  slog.Level
	send   sendFunc
	attrs  []slog.Attr
	prefix string
}

func (h *handler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.level }

func (h *handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	with := *h
	with.attrs = slices.Clone(h.attrs)
	for _, attr := range attrs {
		with.attrs = append(with.attrs, slog.Attr{Key: h.prefix + attr.Key, Value: attr.Value})
	}
	return &with
}

func (h *handler) WithGroup(name string) slog.Handler {
	with := *h
	with.prefix += name + "_"
	return &with
}

// Handle writes "VOLUME: PORTAL: message (key=value): cause", since most people read only that.
func (h *handler) Handle(_ context.Context, record slog.Record) error {
	attrs := slices.Clone(h.attrs)
	for attr := range record.Attrs {
		attrs = append(attrs, slog.Attr{Key: h.prefix + attr.Key, Value: attr.Value})
	}
	fields := commonFields()
	var subject, cause string
	var details []string
	for _, attr := range attrs {
		value := volume.Escape(attr.Value.Resolve().String())
		fields[fieldName(attr.Key)] = value
		if attr.Key == "portal" {
			fields["ADDRESS"], _, _ = net.SplitHostPort(value) // the journal matches only whole values
		}
		switch attr.Key {
		case "volume", "portal":
			subject += value + ": "
		case "error", "reason":
			cause += ": " + value
		case "target": // long, and the same on every line of a volume
		default:
			details = append(details, attr.Key+"="+value)
		}
	}
	message := subject + volume.Escape(record.Message)
	if len(details) > 0 {
		message += " (" + strings.Join(details, ", ") + ")"
	}
	return h.send(message+cause, priority(record.Level), fields)
}

func priority(level slog.Level) journal.Priority {
	switch {
	case level >= slog.LevelError:
		return journal.PriErr
	case level >= slog.LevelWarn:
		return journal.PriWarning
	case level >= slog.LevelInfo:
		return journal.PriInfo
	}
	return journal.PriDebug
}

func fieldName(key string) string {
	return strings.Map(func(r rune) rune {
		if ('A' <= r && r <= 'Z') || ('0' <= r && r <= '9') {
			return r
		}
		return '_'
	}, strings.ToUpper(key))
}
