package service

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/api"
)

// maxMessage stays below the 32 MiB at which dbus-daemon hangs up on the sender.
const maxMessage = 31 << 20

// router hands every call to one function. godbus's own handler is not used, because its
// Introspect reads the object table without a lock, which kills the process (v5.2.2).
type router struct{ handle func(*dbus.Message) }

func (r router) LookupObject(dbus.ObjectPath) (dbus.ServerObject, bool) { return r, true }
func (r router) LookupInterface(string) (dbus.Interface, bool)          { return r, true }
func (r router) LookupMethod(string) (dbus.Method, bool)                { return r, true }
func (router) NumArguments() int                                        { return 0 }
func (router) NumReturns() int                                          { return 0 }
func (router) ArgumentValue(int) any                                    { return nil }
func (router) ReturnValue(int) any                                      { return nil }
func (router) Call(...any) ([]any, error)                               { return nil, nil }

// DecodeArguments is the one hook that sees the whole message. The reply is sent from here,
// not by godbus afterwards, because its order among signals and a stop both matter.
func (r router) DecodeArguments(_ *dbus.Conn, _ string, msg *dbus.Message, _ []any) ([]any, error) {
	r.handle(msg)
	msg.Flags |= dbus.FlagNoReplyExpected
	return nil, nil
}

// claimMachineID keeps godbus from answering GetMachineId, as it does with the id of the bus.
func claimMachineID(msg *dbus.Message) {
	if header[string](msg, dbus.FieldInterface) == api.Peer && header[string](msg, dbus.FieldMember) == "GetMachineId" {
		delete(msg.Headers, dbus.FieldInterface)
	}
}

func header[T any](msg *dbus.Message, field dbus.HeaderField) T {
	value, _ := msg.Headers[field].Value().(T)
	return value
}

// call is a method call whose arguments have the types that the XML gives.
type call struct {
	*link
	msg  *dbus.Message
	path dbus.ObjectPath
	// These two are known only in methods that need permission.
	caller caller
	root   bool
}

func arg[T any](c *call, position int) T {
	value, _ := c.msg.Body[position].(T)
	return value
}

// method is the implementation of a method of the XML.
type method struct {
	// A method that changes something has prepare, which reads its arguments. Any other has run.
	prepare func(*call) (operation, error)
	run     func(context.Context, *call) ([]any, error)
	// isPreview marks the one method whose permissions are those of another.
	isPreview bool
	// action is the polkit action that a caller other than root needs. A method with none is
	// open to all, and answers from link.volumes without waiting for anything.
	action string
	// about returns what the call may change.
	about func(*call) subject
}

var methods = map[string]method{
	api.Manager + ".Attach":                  {prepare: attach, action: "attach", about: aboutAttach},
	api.Manager + ".Detach":                  {prepare: detach, action: "detach", about: aboutDetach},
	api.Manager + ".Update":                  {prepare: update, action: "update", about: aboutUpdate},
	api.Manager + ".Repair":                  {prepare: repair, action: "repair", about: aboutVolume},
	api.Manager + ".Resize":                  {prepare: resize, action: "resize", about: aboutVolume},
	api.Manager + ".Mount":                   {prepare: mount, action: mountAction, about: aboutMount},
	api.Manager + ".Unmount":                 {prepare: unmount, action: mountAction, about: aboutUnmount},
	api.Manager + ".Discover":                {run: discover, action: "discover", about: aboutNothing},
	api.Manager + ".Fence":                   {prepare: fence, action: fenceAction, about: aboutFence},
	api.Manager + ".Release":                 {prepare: release, action: releaseAction, about: aboutNothing},
	api.Manager + ".Qualify":                 {prepare: qualify, action: releaseAction, about: aboutNothing},
	api.Manager + ".Adopt":                   {prepare: adopt, action: "adopt", about: aboutVolume},
	api.Manager + ".ListAdoptable":           {run: listAdoptable, action: "adopt", about: aboutNothing},
	api.Manager + ".ListLeaks":               {run: listLeaks, action: "leaks", about: aboutNothing},
	api.Manager + ".RemoveLeaks":             {prepare: removeLeaks, action: "leaks", about: aboutNothing},
	api.Manager + ".ListLuns":                {run: listLUNs, action: "discover", about: aboutNothing},
	api.Manager + ".Drain":                   {prepare: drain, action: "drain", about: aboutNothing},
	api.Manager + ".Undrain":                 {prepare: undrain, action: "drain", about: aboutNothing},
	api.Manager + ".Recover":                 {prepare: recoverVolume, action: "recover", about: aboutVolume},
	api.Manager + ".Trim":                    {prepare: trim, action: "trim", about: aboutVolume},
	api.Manager + ".Preview":                 {isPreview: true},
	api.Manager + ".ListDrains":              {run: listDrains},
	api.Manager + ".ReadCounters":            {run: readCounters},
	api.Manager + ".ListVolumes":             {run: listVolumes},
	api.Manager + ".GetVolume":               {run: getVolume},
	api.Peer + ".Ping":                       {run: ping},
	api.Peer + ".GetMachineId":               {run: getMachineID},
	api.Introspectable + ".Introspect":       {run: introspectObject},
	api.Properties + ".Get":                  {run: getProperty},
	api.Properties + ".GetAll":               {run: getProperties},
	api.Properties + ".Set":                  {run: setProperty},
	api.ObjectManager + ".GetManagedObjects": {run: getManagedObjects},
}

// handle runs in a goroutine of its own for each call.
func (l *link) handle(ctx context.Context, msg *dbus.Message) {
	<-l.started
	if l.conn == nil {
		return
	}
	c := &call{link: l, msg: msg, path: header[dbus.ObjectPath](msg, dbus.FieldPath)}
	if !l.calls.TryRLock() {
		c.reply(nil, errStopping)
		return
	}
	defer l.calls.RUnlock()
	defer func() {
		if cause := recover(); cause != nil {
			l.log.Error("a call panicked", "method", header[string](msg, dbus.FieldMember),
				"panic", cause, "stack", string(debug.Stack()))
			c.reply(nil, errors.New("lund has a bug; its journal has the details"))
		}
	}()

	l.flush()
	m, err := c.resolve()
	switch {
	case err != nil:
		c.reply(nil, err)
	case m.isPreview:
		c.reply(c.previewCall(ctx))
	case m.action == "":
		l.view.RLock()
		defer l.view.RUnlock()
		c.reply(m.run(ctx, c))
	default:
		c.reply(c.change(ctx, m))
	}
}

func (c *call) change(ctx context.Context, m method) ([]any, error) {
	about, err := c.authorize(ctx, m)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	var results []any
	if m.prepare != nil {
		results, err = c.operate(ctx, m, about)
	} else {
		results, err = m.run(ctx, c)
	}
	if c.Called != nil {
		c.Called(header[string](c.msg, dbus.FieldMember), time.Since(began), err)
	}
	if about.volume != "" {
		c.Changed(about.volume)
	}
	for _, name := range about.neighbours {
		c.Changed(name)
	}
	c.flush()
	return results, err
}

// resolve finds the method and checks the types of the arguments. The interface is optional.
func (c *call) resolve() (method, error) {
	wanted, member := header[string](c.msg, dbus.FieldInterface), header[string](c.msg, dbus.FieldMember)
	c.view.RLock()
	names := c.interfacesAt(c.path)
	c.view.RUnlock()
	if names == nil {
		return method{}, c.unknownObject()
	}
	known := false
	for _, name := range names {
		if wanted != "" && wanted != name {
			continue
		}
		known = true
		m, ok := methods[name+"."+member]
		if !ok {
			continue
		}
		return m, checkSignature(name, member, header[dbus.Signature](c.msg, dbus.FieldSignature).String())
	}
	if !known {
		return method{}, standardError("UnknownInterface", "the object has no interface %s", wanted)
	}
	return method{}, standardError("UnknownMethod", "the object has no method %s", member)
}

func checkSignature(iface, member, got string) error {
	want := signature(iface, member, "in")
	if got != want {
		return standardError("InvalidArgs", "%s takes arguments of type %q, not %q", member, want, got)
	}
	return nil
}

func signature(iface, member, direction string) string {
	var b strings.Builder
	for _, m := range described[iface].Methods {
		for _, a := range m.Args {
			if m.Name == member && a.Direction == direction {
				b.WriteString(a.Type)
			}
		}
	}
	return b.String()
}

func (c *call) reply(results []any, err error) {
	if c.msg.Flags&dbus.FlagNoReplyExpected != 0 {
		return
	}
	msg := c.replyMessage(results, err)
	var size byteCount
	if err := msg.EncodeTo(&size, binary.LittleEndian); err != nil {
		msg = c.replyMessage(nil, fmt.Errorf("cannot encode the reply: %w", err))
	} else if size > maxMessage {
		msg = c.replyMessage(nil, standardError("LimitsExceeded", "the reply is too big for the bus; ask for one volume at a time"))
	}
	c.conn.Send(msg, nil)
}

func (c *call) replyMessage(results []any, err error) *dbus.Message {
	msg := &dbus.Message{Type: dbus.TypeMethodReply, Body: results, Headers: map[dbus.HeaderField]dbus.Variant{
		dbus.FieldDestination: dbus.MakeVariant(header[string](c.msg, dbus.FieldSender)),
		dbus.FieldReplySerial: dbus.MakeVariant(c.msg.Serial()),
	}}
	if err != nil {
		name, text := describe(err)
		msg.Type = dbus.TypeError
		msg.Body = []any{sendable(text)}
		msg.Headers[dbus.FieldErrorName] = dbus.MakeVariant(name)
	}
	if len(msg.Body) > 0 {
		msg.Headers[dbus.FieldSignature] = dbus.MakeVariant(dbus.SignatureOf(msg.Body...))
	}
	return msg
}

type byteCount int

func (n *byteCount) Write(p []byte) (int, error) {
	*n += byteCount(len(p))
	return len(p), nil
}

var errStopping = volume.Errorf(volume.HostNotReady, "lund is stopping; repeat the call once it is back")

func standardError(kind, format string, args ...any) error {
	return dbus.NewError(api.StandardErrorPrefix+kind, []any{fmt.Sprintf(format, args...)})
}

// describe returns the name and the message under which err goes on the bus.
func describe(err error) (name, text string) {
	var standard *dbus.Error
	kind := volume.KindOf(err)
	switch {
	case errors.As(err, &standard):
		return standard.Name, err.Error()
	case kind == volume.InvalidArgs:
		return api.StandardErrorPrefix + string(kind), err.Error()
	case kind == volume.Failed && errors.Is(err, context.Canceled) && !errors.As(err, new(*volume.Error)):
		return describe(errStopping)
	default:
		return api.ErrorPrefix + string(kind), err.Error()
	}
}
