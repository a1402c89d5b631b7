// Package option has the one table of options that D-Bus, the TOML files, lunctl's flags and the
// Kubernetes shims all read. Each of them presents its input as a [Value], and the table parses
// that into a [Request].
//
// A new option is one row of the table. lunctl and the shims send it through the Go client, whose
// fields are a public API, so for them it also needs a field there, which package request fills.
package option

import (
	"cmp"
	"slices"
	"strings"
)

// Call is a set of the places that take options.
type Call uint

// The D-Bus methods, and the other places.
const (
	Attach Call = 1 << iota
	Detach
	Update
	Resize
	Mount
	Unmount
	Discover
	Fence
	Release
	Qualify
	Adopt
	Leaks // ListLeaks, RemoveLeaks and ListAdoptable
	ListLUNs
	Drain // and Undrain
	Recover
	Trim

	Address     // the target, portals and LUN, which most methods take as arguments
	Connection  // how to reach one of Fence's LUNs
	Declaration // a file in volumes.d
	Defaults    // the [defaults] table of lund.toml
	Kubernetes  // a volume's options, for every shim
)

// Option is one row of the table.
type Option struct {
	Name  string // on D-Bus and in TOML
	Calls Call
	Field
	Flag Flag

	// NeedsDirectory marks a setting of a mount, which means nothing to an attach that makes none.
	NeedsDirectory bool

	kubernetesName string // where the in-tree iSCSI volume has another name for it
}

// Flag says how lunctl spells an option. An option without Help has no flag.
type Flag struct {
	Short    string
	Argument string // what the help calls the value
	Help     string
	HelpIn   map[Call]string // for the commands in which it means something else
	Choices  []string        // for the shell to offer

	MayBeEmpty bool // an empty value clears the setting
	Commas     bool // one flag may give several items of a list

	singular string // the name of a flag that is repeated to make a list
}

// For returns the options that any of the calls takes, in the table's order.
func For(calls Call) []*Option {
	return slices.DeleteFunc(slices.Clone(table), func(o *Option) bool { return o.Calls&calls == 0 })
}

// Named returns an option that the program itself names, and panics if there is none.
func Named(name string) *Option {
	o := find(name)
	if o == nil {
		panic("there is no option " + name)
	}
	return o
}

func find(name string) *Option {
	for _, o := range table {
		if o.Name == name {
			return o
		}
	}
	return nil
}

// FlagName returns the option's flag without the leading dashes, or "" if it has none.
func (o *Option) FlagName() string {
	if o.Flag.Help == "" {
		return ""
	}
	return strings.ReplaceAll(cmp.Or(o.Flag.singular, o.Name), "_", "-")
}

// KubernetesName returns the option's name among a Kubernetes volume's options.
func (o *Option) KubernetesName() string { return cmp.Or(o.kubernetesName, o.Name) }

// IsSecretFile reports whether the option's value is the path of a file that holds a secret.
func (o *Option) IsSecretFile() bool { return o.isFile }
