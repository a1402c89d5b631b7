// Package client calls lund over D-Bus. Its types are its own and stay compatible, so
// programs may depend on it.
//
//	lund := client.New(client.Config{})
//	defer lund.Close()
//	device, err := lund.Attach(ctx, "db", "iqn.2026-01.org.example:db",
//		[]string{"192.0.2.17", "192.0.2.33"}, 0, client.AttachOptions{MinPaths: new(2)})
//	if client.KindOf(err) == client.TooFewPaths {
//		...
//	}
//
// When a context ends, the call returns but lund's work goes on; repeating the call joins it.
package client

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/dbus/api"
	"github.com/lund-storage/lund/dbus/internal/dial"
)

// Config says how to reach lund. The zero value suits most programs.
type Config struct {
	Address     string // of the bus; empty means the system bus
	AllowPrompt bool   // polkit may ask the user for a password
}

// Client is safe for concurrent use. It connects when it is first used, and again after the
// bus has restarted.
type Client struct {
	*session
	preview *[]string // if set, a method only adds what it would change
}

// session is what a client shares with those that Preview makes.
type session struct {
	config Config

	mu   sync.Mutex
	conn *dial.Conn // nil until needed
}

// New returns a client. It does no I/O.
func New(config Config) *Client {
	config.Address = cmp.Or(config.Address, dial.SystemAddress())
	return &Client{session: &session{config: config}}
}

// Close drops the connection, which fails calls in progress. A Watch ends with its context.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
}

// Attach attaches a LUN under a name, and returns its device once that can do I/O.
func (c *Client) Attach(ctx context.Context, name, target string, portals []string, lun uint64, options AttachOptions) (string, error) {
	var path dbus.ObjectPath
	var device string
	err := c.manager(ctx, "Attach", []any{name, target, portals, lun, options.encode()}, &path, &device)
	return device, err
}

// Detach undoes an attach. An unknown name is success.
func (c *Client) Detach(ctx context.Context, name string, options DetachOptions) error {
	return c.manager(ctx, "Detach", []any{name, options.encode()})
}

// Update changes a volume while it is in use.
func (c *Client) Update(ctx context.Context, name string, options UpdateOptions) error {
	return c.manager(ctx, "Update", []any{name, options.encode()})
}

// Repair makes lund look at a volume now, or at all of them for "". It does not wait.
func (c *Client) Repair(ctx context.Context, name string) error {
	return c.manager(ctx, "Repair", []any{name})
}

// Resize follows a LUN that has grown, and returns the size in bytes.
func (c *Client) Resize(ctx context.Context, name string, options ResizeOptions) (uint64, error) {
	var size uint64
	err := c.manager(ctx, "Resize", []any{name, options.encode()}, &size)
	return size, err
}

// Mount mounts an attached volume on a directory, whose path must be absolute.
func (c *Client) Mount(ctx context.Context, name, directory string, options MountOptions) error {
	return c.manager(ctx, "Mount", []any{name, directory, options.encode()})
}

// Unmount undoes a mount. An unknown directory is success.
func (c *Client) Unmount(ctx context.Context, directory string, options UnmountOptions) error {
	return c.manager(ctx, "Unmount", []any{directory, options.encode()})
}

// Discover lists the targets that a portal offers.
func (c *Client) Discover(ctx context.Context, portal string, options DiscoverOptions) ([]Target, error) {
	var targets []Target
	err := c.manager(ctx, "Discover", []any{portal, options.encode()}, &targets)
	return targets, err
}

// Volumes returns every volume, sorted by name.
func (c *Client) Volumes(ctx context.Context) ([]Volume, error) {
	var rows []dict
	if err := c.manager(ctx, "ListVolumes", nil, &rows); err != nil {
		return nil, err
	}
	volumes := make([]Volume, len(rows))
	for i, row := range rows {
		volumes[i] = decodeVolume(row)
	}
	return volumes, nil
}

// Volume returns the named volume, or NotFound.
func (c *Client) Volume(ctx context.Context, name string) (Volume, error) {
	var path dbus.ObjectPath
	if err := c.manager(ctx, "GetVolume", []any{name}, &path); err != nil {
		return Volume{}, err
	}
	var properties dict
	err := c.call(ctx, path, api.Properties, "GetAll", []any{api.Volume}, &properties)
	if KindOf(err) == "UnknownObject" {
		err = &Error{Kind: NotFound, Message: fmt.Sprintf("volume %q has just been detached", name)}
	}
	return decodeVolume(properties), err
}

// Daemon returns what the running lund says of itself.
func (c *Client) Daemon(ctx context.Context) (Daemon, error) {
	var properties dict
	err := c.call(ctx, api.ManagerPath, api.Properties, "GetAll", []any{api.Manager}, &properties)
	return Daemon{Version: field[string](properties, "Version"), HostID: field[string](properties, "HostId")}, err
}

// Running reports whether lund is on the bus. Unlike the other calls, it does not start lund.
func (c *Client) Running(ctx context.Context) (running bool, _ error) {
	conn, err := c.connection(ctx)
	if err != nil {
		return false, err
	}
	if err := conn.BusObject().CallWithContext(ctx, busDaemon+".NameHasOwner", 0, api.BusName).Store(&running); err != nil {
		return false, translate(err)
	}
	return running, nil
}

// Preview says what calls would change, and changes nothing. It gives calls a client that takes only the
// methods which change something, and whose results are zero. No change means that the host is as they ask.
//
//	changes, err := lund.Preview(func(c *client.Client) error { return c.Detach(ctx, "db", client.DetachOptions{}) })
func (c *Client) Preview(calls func(*Client) error) ([]string, error) {
	var changes []string
	err := calls(&Client{session: c.session, preview: &changes})
	return changes, err
}

func (c *Client) manager(ctx context.Context, method string, args []any, results ...any) error {
	if c.preview != nil {
		variants := make([]dbus.Variant, len(args))
		for i, arg := range args {
			variants[i] = dbus.MakeVariant(arg)
		}
		var changes []string
		err := c.call(ctx, api.ManagerPath, api.Manager, "Preview", []any{method, variants}, &changes)
		*c.preview = append(*c.preview, changes...)
		return err
	}
	return c.call(ctx, api.ManagerPath, api.Manager, method, args, results...)
}

// call builds the message itself, because godbus's Call drops the flag that allows a prompt.
func (c *Client) call(ctx context.Context, path dbus.ObjectPath, iface, method string, args []any, results ...any) error {
	conn, err := c.connection(ctx)
	if err != nil {
		return err
	}
	msg := &dbus.Message{Type: dbus.TypeMethodCall, Body: args, Headers: map[dbus.HeaderField]dbus.Variant{
		dbus.FieldDestination: dbus.MakeVariant(api.BusName),
		dbus.FieldPath:        dbus.MakeVariant(path),
		dbus.FieldInterface:   dbus.MakeVariant(iface),
		dbus.FieldMember:      dbus.MakeVariant(method),
	}}
	if len(args) > 0 {
		msg.Headers[dbus.FieldSignature] = dbus.MakeVariant(dbus.SignatureOf(args...))
	}
	if c.config.AllowPrompt {
		msg.Flags = dbus.FlagAllowInteractiveAuthorization
	}
	reply := <-conn.SendWithContext(ctx, msg, nil).Done
	if reply.Err != nil {
		return translate(reply.Err)
	}
	if err := reply.Store(results...); err != nil {
		return &Error{Failed, fmt.Sprintf("cannot read lund's reply to %s: %v", method, err), err}
	}
	return nil
}

func (c *Client) connection(ctx context.Context) (*dial.Conn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn == nil || !c.conn.Connected() {
		conn, err := c.dial(ctx)
		if err != nil {
			return nil, err
		}
		c.conn = conn
	}
	return c.conn, nil
}

func (c *Client) dial(ctx context.Context, options ...dbus.ConnOption) (*dial.Conn, error) {
	conn, err := dial.Bus(ctx, c.config.Address, options...)
	if err != nil {
		return nil, &Error{Unavailable, fmt.Sprintf("cannot reach the system bus (%v); is dbus running?", err), err}
	}
	return conn, nil
}
