package service

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/preview"
	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/api"
)

// operation is a call that changes something, once its arguments have been read.
type operation struct {
	// preview says what run would change.
	preview func(context.Context) ([]string, error)
	run     func(context.Context) ([]any, error)
	// summary takes the place of the preview in the journal, if that would have to ask the array.
	summary string
}

// foreseen is the preview of an operation whose changes lund can tell at once.
func foreseen(changes []string, refusal error) func(context.Context) ([]string, error) {
	return func(context.Context) ([]string, error) { return changes, refusal }
}

// noResult is the run of an operation that returns nothing.
func noResult(run func(context.Context) error) func(context.Context) ([]any, error) {
	return func(ctx context.Context) ([]any, error) { return nil, run(ctx) }
}

func (c *call) volumeNamed(name string) preview.Volume {
	status, isListed := c.Engine.Volume(name)
	if !isListed {
		status = volume.Status{}
	}
	return preview.Volume{Name: name, Record: c.Engine.Record(name), Status: status}
}

// operate runs an operation, and tells the journal who has asked for it. A repeated call that changes nothing is not logged.
func (c *call) operate(ctx context.Context, m method, about subject) ([]any, error) {
	op, err := m.prepare(c)
	if err != nil {
		return nil, err
	}
	changes := op.summary
	if changes == "" {
		lines, _ := op.preview(ctx) // the call itself has the last word
		changes = strings.Join(lines, "; ")
	}
	if changes == "" {
		return op.run(ctx)
	}
	log, name := c.log, header[string](c.msg, dbus.FieldMember)
	if about.volume != "" {
		log = log.With("volume", about.volume)
	}
	log.LogAttrs(ctx, slog.LevelInfo, name+" called: "+changes, c.caller.attrs()...)
	results, err := op.run(ctx)
	if err != nil {
		log.Warn(name+" failed", "error", err)
	}
	return results, err
}

// caller is the process at the other end of a call.
type caller struct{ uid, pid uint32 }

// attrs also has the user who logged in, since after sudo every caller is root.
func (c caller) attrs() []slog.Attr {
	const noLogin = "4294967295"
	read := func(file string) string {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", c.pid, file)) // the process may have gone
		return strings.TrimSpace(string(text))
	}
	attrs := []slog.Attr{slog.String("caller", fmt.Sprintf("%s[%d]", read("comm"), c.pid)), slog.Uint64("caller_uid", uint64(c.uid))}
	login := read("loginuid")
	if login != "" && login != noLogin {
		attrs = append(attrs, slog.String("caller_login_uid", login))
	}
	return attrs
}

// previewCall answers Preview. It needs the permissions of the method itself, since the answer shows whether a secret is the volume's.
func (c *call) previewCall(ctx context.Context) ([]any, error) {
	name := arg[string](c, 0)
	m := methods[api.Manager+"."+name]
	if m.prepare == nil {
		return nil, invalid("%s is not a method that changes something", volume.Quote(name))
	}
	inner := &call{link: c.link, path: c.path, msg: &dbus.Message{Flags: c.msg.Flags, Headers: c.msg.Headers}}
	var got strings.Builder
	for _, argument := range arg[[]dbus.Variant](c, 1) {
		inner.msg.Body = append(inner.msg.Body, argument.Value())
		got.WriteString(argument.Signature().String())
	}
	err := checkSignature(api.Manager, name, got.String())
	if err == nil {
		_, err = inner.authorize(ctx, m)
	}
	if err != nil {
		return nil, err
	}
	op, err := m.prepare(inner)
	if err != nil {
		return nil, err
	}
	changes, err := op.preview(ctx)
	return []any{textList(changes).Value()}, err
}
