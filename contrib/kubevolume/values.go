package kubevolume

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/client"
)

func asString(text string) (string, error)         { return text, nil }
func asTarget(text string) (string, error)         { return text, volume.CheckISCSIName("target name", text) }
func asMountOptions(text string) ([]string, error) { return volume.SplitOptions(text), nil }

func asBool(text string) (bool, error) {
	value, err := strconv.ParseBool(text)
	if err != nil {
		return false, errors.New("expected true or false")
	}
	return value, nil
}

func asTakeover(text string) (client.Takeover, error) {
	switch takeover, err := volume.ParseTakeover(text); {
	case err != nil:
		return "", errors.New("expected never or if-dead")
	case takeover == volume.Force:
		return "", errors.New("force would evict a live holder at every start of the pod; run lunctl fence --force once instead")
	default:
		return client.Takeover(takeover.String()), nil
	}
}

func asLUN(text string) (uint64, error) {
	lun, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, errors.New("a LUN is a decimal number from 0")
	}
	return lun, nil
}

func asCount(text string) (*int, error) {
	n, err := strconv.Atoi(text)
	if err != nil {
		return nil, errors.New("it is not a number")
	}
	return &n, nil
}

func asDuration(text string) (*time.Duration, error) {
	d, err := volume.ParseDuration(text)
	return &d, err
}

func asRideOut(text string) (*time.Duration, error) {
	rideOut, err := volume.ParseRideOut(text)
	if rideOut == volume.Forever {
		return new(client.Forever), err
	}
	return new(time.Duration(rideOut)), err
}

// asList takes a JSON list, or items with commas between. A bracket alone may begin an IPv6 portal.
func asList(text string) (items []string, err error) {
	if rest, ok := strings.CutPrefix(text, "["); ok && strings.IndexAny(strings.TrimSpace(rest), `"]`) == 0 {
		if json.Unmarshal([]byte(text), &items) != nil {
			return nil, errors.New("it is not a JSON list of strings")
		}
		return items, nil
	}
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items, nil
}

// asPortals keeps a portal group tag, as in "192.0.2.17:3260,1", with its portal.
func asPortals(text string) (portals []string, err error) {
	items, err := asList(text)
	for _, item := range items {
		if _, err := strconv.Atoi(item); err == nil && len(portals) > 0 {
			portals[len(portals)-1] += "," + item
		} else {
			portals = append(portals, item)
		}
	}
	return portals, err
}

func asExtraPaths(text string) (paths []client.ExtraPath, err error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if !json.Valid([]byte(text)) || decoder.Decode(&paths) != nil {
		return nil, errors.New(`expected a JSON list such as [{"portal": "192.0.2.33", "target": "iqn...", "lun": 1}]`)
	}
	return paths, nil
}
