package service

import (
	"cmp"
	"context"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
)

// targetRow is (sas).
type targetRow struct {
	Name    string
	Portals []string
}

func discover(ctx context.Context, c *call) ([]any, error) {
	portal, err := volume.ParsePortal(arg[string](c, 0))
	if err != nil {
		return nil, err
	}
	r, err := c.options(option.Discover)
	if err != nil {
		return nil, err
	}
	if r.HasCHAP() && r.HasDiscoveryCHAP() {
		return nil, invalid("chap_* and discovery_chap_* mean the same here; give only one set")
	}
	d := volume.Discovery{
		Portal:        portal,
		Interface:     r.Interface,
		InitiatorName: r.Spec.InitiatorName,
		CHAP:          cmp.Or(r.Spec.CHAP, r.Spec.DiscoveryCHAP),
		Timeout:       r.Wait.Timeout,
	}
	targets, err := c.Surveyor.Discover(ctx, d)
	rows := make([]targetRow, len(targets))
	for i, target := range targets {
		rows[i] = targetRow{sendable(target.Name), portalTexts(target.Portals)}
	}
	return []any{rows}, err
}

func listLUNs(ctx context.Context, c *call) ([]any, error) {
	portals, err := volume.ParsePortals(arg[[]string](c, 1))
	if err != nil {
		return nil, err
	}
	r, err := c.options(option.ListLUNs)
	if err != nil {
		return nil, err
	}
	r.Spec.Target, r.Spec.Portals = arg[string](c, 0), portals
	if r.Interface != "" {
		r.Spec.Interfaces = []string{r.Interface}
	}
	luns, err := c.Surveyor.LUNs(ctx, lunOf(r), r.Wait.Timeout)
	rows := make([]dict, len(luns))
	for i, l := range luns {
		rows[i] = dict{
			"lun": dbus.MakeVariant(l.LUN), "size": dbus.MakeVariant(l.Size), "wwid": text(l.WWID), "vendor": text(l.Vendor), "model": text(l.Model),
			"content": text(l.Content), "holder": text(l.Holder), "parked": dbus.MakeVariant(l.Parked),
			"volume": text(l.Volume), "problem": text(l.Problem),
		}
	}
	return []any{rows}, err
}
