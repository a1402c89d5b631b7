package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/client"
)

// The flags here leave their field zero unless they are given, so that lund's configuration
// decides the defaults.

// flagValue makes a flag of a function.
type flagValue struct {
	kind string
	set  func(string) error
}

func (v flagValue) Set(text string) error { return v.set(text) }
func (v flagValue) Type() string          { return v.kind }
func (flagValue) String() string          { return "" }

// single is a flag that has one value, so that a second would silently replace the first.
func single(kind string, set func(string) error) flagValue {
	var first *string
	return flagValue{kind, func(text string) error {
		if first != nil && *first != text {
			return fmt.Errorf("it takes one value, and %q was given already", *first)
		}
		first = &text
		return set(text)
	}}
}

func optional[T any](to **T, kind string, parse func(string) (T, error)) flagValue {
	return single(kind, func(text string) error {
		value, err := parse(text)
		*to = &value
		return err
	})
}

func duration(to **time.Duration) flagValue {
	return optional(to, "DURATION", volume.ParseDuration)
}

// nonEmpty refuses "", which is usually an unset shell variable: --wwid "" must not quietly
// accept any disk.
func nonEmpty(to *string, kind string) flagValue {
	return single(kind, func(text string) error {
		if text == "" {
			return errors.New("it is empty")
		}
		*to = text
		return nil
	})
}

// parseLUN is decimal only; pflag would read 010 as 8.
func parseLUN(text string) (uint64, error) {
	lun, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, errors.New("a LUN is a decimal number from 0")
	}
	return lun, nil
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil {
		return 0, errors.New("it is not a number")
	}
	return n, nil
}

// newFlags returns cmd's flags, set to keep their order in the help and to take each
// repeatable flag under the plural name of its D-Bus option too.
func newFlags(cmd *cobra.Command) *pflag.FlagSet {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		switch name {
		case "portals", "interfaces", "extra-paths", "labels":
			name = strings.TrimSuffix(name, "s")
		}
		return pflag.NormalizedName(name)
	})
	return flags
}

func targetFlags(flags *pflag.FlagSet, target *string, portals *[]string) {
	flags.Var(nonEmpty(target, "IQN"), "target", "the target's name")
	flags.StringArrayVar(portals, "portal", nil, "`ADDRESS`[:PORT]; repeatable")
}

func requireLUN(cmd *cobra.Command) {
	for _, name := range []string{"target", "portal", "lun"} {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}
}

// connectionFlags say how to reach a LUN.
type connectionFlags struct {
	client.Connection
	chap, discoveryCHAP *chapFlags
}

func newConnectionFlags(flags *pflag.FlagSet) *connectionFlags {
	c := &connectionFlags{}
	flags.Var(nonEmpty(&c.WWID, "WWID"), "wwid", "refuse any other disk")
	flags.BoolVar(&c.Discover, "discover", false, "add the portals the target lists")
	flags.StringSliceVar(&c.Interfaces, "interface", nil, "connect through `NAME`; repeatable")
	flags.Var(nonEmpty(&c.InitiatorName, "IQN"), "initiator-name", "log in under this name")
	extraPathFlag(flags, &c.ExtraPaths)
	c.chap, c.discoveryCHAP = newCHAPFlags(flags, ""), newCHAPFlags(flags, "discovery-")
	return c
}

func (a *app) readConnection(flags *connectionFlags) (c client.Connection, err error) {
	c = flags.Connection
	if c.CHAP, err = a.readCHAP(flags.chap); err != nil {
		return c, err
	}
	c.DiscoveryCHAP, err = a.readCHAP(flags.discoveryCHAP)
	return c, err
}

func takeoverFlag(flags *pflag.FlagSet, to *client.Takeover) {
	flags.Var(single("WHEN", func(text string) error {
		takeover, err := volume.ParseTakeover(text)
		*to = client.Takeover(takeover.String())
		return err
	}), "takeover", "evict its holder: never (default),\nif-dead or force")
}

func timeoutFlag(flags *pflag.FlagSet, to **time.Duration) {
	flags.Var(duration(to), "timeout", "when to give up (default 90s)")
}

func jsonFlag(flags *pflag.FlagSet, to *bool) {
	flags.BoolVar(to, "json", false, "print JSON")
}

func rideOutFlag(flags *pflag.FlagSet, to **time.Duration) {
	flags.Var(optional(to, "DURATION", func(text string) (time.Duration, error) {
		rideOut, err := volume.ParseRideOut(text)
		if rideOut == volume.Forever {
			return client.Forever, err
		}
		return time.Duration(rideOut), err
	}), "ride-out", "hold I/O this long while no path\nworks; or \"forever\"")
}

// labelFlag takes "" as no label, which lets update clear them.
func labelFlag(flags *pflag.FlagSet, to *map[string]string) {
	flags.Var(flagValue{"KEY=VALUE", func(text string) error {
		if *to == nil {
			*to = map[string]string{}
		}
		key, value, ok := strings.Cut(text, "=")
		earlier, repeated := (*to)[key]
		switch {
		case ok && repeated && earlier != value:
			return fmt.Errorf("%q was given the value %q already", key, earlier)
		case ok:
			(*to)[key] = value
		case text != "":
			return errors.New("expected KEY=VALUE")
		}
		return nil
	}}, "label", "a note of your own; repeatable")
}

// extraPathFlag takes "" as no path, which lets update clear them.
func extraPathFlag(flags *pflag.FlagSet, to *[]client.ExtraPath) {
	flags.Var(flagValue{"PATH", func(text string) error {
		if *to == nil {
			*to = []client.ExtraPath{}
		}
		if text == "" {
			return nil
		}
		path, err := parseExtraPath(text)
		*to = append(*to, path)
		return err
	}}, "extra-path", "portal=P[,target=T][,lun=N]: the\ndisk by another name; repeatable")
}

func parseExtraPath(text string) (client.ExtraPath, error) {
	values, last := map[string]string{}, ""
	for part := range strings.SplitSeq(text, ",") {
		key, value, ok := strings.Cut(part, "=")
		switch _, repeated := values[key]; {
		case !ok && last == "portal": // a portal group tag
			values[last] += "," + part
		case value == "" || repeated || key != "portal" && key != "target" && key != "lun":
			return client.ExtraPath{}, fmt.Errorf("expected portal=P[,target=T][,lun=N], but found %q", part)
		default:
			values[key], last = value, key
		}
	}
	path := client.ExtraPath{Portal: values["portal"], Target: values["target"]}
	if path.Portal == "" {
		return path, errors.New("it names no portal")
	}
	if text, ok := values["lun"]; ok {
		lun, err := parseLUN(text)
		path.LUN = &lun
		return path, err
	}
	return path, nil
}
