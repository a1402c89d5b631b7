package service

import (
	"context"
	"fmt"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/volume"
)

func fence(ctx context.Context, c *call) ([]any, error) {
	how := volume.Fence{Timeout: c.engine.Defaults().Wait.Timeout}
	o := c.options(1)
	read(o, "expected_holder", &how.ExpectedHolder, asHolder)
	read(o, "force", &how.Force, asBool)
	read(o, "timeout", &how.Timeout, asTimeout)
	if err := o.finish(); err != nil {
		return nil, err
	}
	var luns []volume.Spec
	for i, row := range arg[[]dict](c, 0) {
		lun, err := c.lunInRow(row)
		if err != nil {
			return nil, fmt.Errorf("entry %d of luns: %w", i+1, err)
		}
		luns = append(luns, lun)
	}
	return nil, c.engine.Fence(ctx, luns, how)
}

func release(ctx context.Context, c *call) ([]any, error) {
	lun, timeout, err := c.lunInArgs()
	if err != nil {
		return nil, err
	}
	return nil, c.engine.Release(ctx, lun, timeout)
}

func qualify(ctx context.Context, c *call) ([]any, error) {
	lun, timeout, err := c.lunInArgs()
	if err != nil {
		return nil, err
	}
	findings, err := c.engine.Qualify(ctx, lun, timeout)
	rows := make([]dict, len(findings))
	for i, f := range findings {
		rows[i] = dict{"check": text(f.Check), "verdict": text(f.Verdict), "detail": text(f.Detail)}
	}
	return []any{rows}, err
}

// lunInRow reads one of Fence's LUNs. The number has no default, since LUN 0 is someone's disk too.
func (c *call) lunInRow(row dict) (spec volume.Spec, err error) {
	o := c.optionsIn(row)
	require(o, "target", &spec.Target, asString)
	require(o, "portals", &spec.Portals, asPortals)
	require(o, "lun", &spec.LUN, asNumber)
	o.connection(&spec)
	return spec, o.finish()
}

// lunInArgs reads the arguments of Release and Qualify.
func (c *call) lunInArgs() (spec volume.Spec, timeout time.Duration, err error) {
	spec = volume.Spec{Target: arg[string](c, 0), LUN: arg[uint64](c, 2)}
	if spec.Portals, err = volume.ParsePortals(arg[[]string](c, 1)); err != nil {
		return spec, 0, err
	}
	timeout = c.engine.Defaults().Wait.Timeout
	o := c.options(3)
	read(o, "timeout", &timeout, asTimeout)
	o.connection(&spec)
	return spec, timeout, o.finish()
}

func require[T any](o *options, name string, to *T, parse func(dbus.Variant) (T, error)) {
	if !read(o, name, to, parse) {
		o.fail(invalid("%s is missing", name))
	}
}

// asHolder refuses "", which the engine takes for any holder: a caller that failed to learn a
// host's id must not lose the check.
func asHolder(v dbus.Variant) (string, error) {
	s, err := asString(v)
	if err == nil && s == "" {
		return "", invalid("it is empty; leave it out to accept any holder")
	}
	return s, err
}
