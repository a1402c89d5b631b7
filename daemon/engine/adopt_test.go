package engine_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

// byHand attaches LUN 0 as an administrator would, and returns its map's device.
func (w *world) byHand(portals ...volume.Portal) string {
	for _, portal := range portals {
		w.AdminLogin(iqn, portal, 0)
	}
	return w.mapByHand()
}

func (w *world) mapByHand() string {
	time.Sleep(time.Second)
	w.AdminMap(disk(0).WWID)
	time.Sleep(time.Second)
	return w.mapOf(0).Device
}

func (w *world) adopt(name, device string) error {
	_, err := w.lund.Adopt(context.Background(), volume.Adoption{Name: name, Device: device, RideOut: new(volume.Forever), Timeout: 90 * time.Second})
	return err
}

func TestThePreviewOfAnAdoptionLooksAtTheDevice(t *testing.T) {
	inWorld(t, func(w *world) {
		device := w.byHand(p1, p2)
		preview := func(name, device string) ([]string, error) {
			return w.lund.PreviewAdopt(volume.Adoption{Name: name, Device: device})
		}
		changes, err := preview("db", device)
		w.check(err == nil && slices.Equal(changes, []string{"adopt " + device}), "before: %v, %v", changes, err)

		w.ok(w.adopt("db", device))

		changes, err = preview("db", device)
		w.check(err == nil && changes == nil, "afterwards: %v, %v", changes, err)
		_, err = preview("again", device)
		w.fails(err, volume.Conflict, `already volume "db"`)
		w.AdminLogin(iqn, p3, 1)
		time.Sleep(time.Second)
		_, err = preview("db", w.diskAt(p3, 1).Name)
		w.fails(err, volume.Conflict, "the name of another disk")
	})
}

func TestAdoptionTouchesNothingAndThenCaresAndCleansUp(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetCHAP(iqn, oldCHAP)
		device := w.byHand(p1, p2)
		w.Use(device, "a database")
		sessions := w.sessions()

		w.ok(w.adopt("db", "/dev/"+device))
		for _, spelling := range []string{device, disk(0).WWID, "/dev/" + w.diskAt(p2, 0).Name} {
			w.ok(w.adopt("db", spelling))
		}
		w.fails(w.adopt("again", device), volume.Conflict, `"db"`)

		w.becomes(0, "db", volume.Healthy, 2)
		w.check(w.device("db") == device && slices.Equal(w.sessions(), sessions), "it is on %s, by sessions %v", w.device("db"), w.sessions())
		for _, change := range []string{"Login", "Logout", "Scan", "RemoveDisk", "AddPaths", "FailPath"} {
			w.check(w.Count(change) == 0, "the adoption took a %s", change)
		}
		w.AdminLogout(sessions[0])
		time.Sleep(10 * time.Second)
		w.becomes(0, "db", volume.Healthy, 2) // with the credentials that it read

		w.restart()
		w.Use(device, "")
		w.AdminGivesUp()
		w.ok(w.detach("db"))
		w.clean()
	})
}

func TestAdoptionShortensTheQueueingOnlyIfAsked(t *testing.T) {
	const hour, minute, byDefault = volume.RideOut(time.Hour), volume.RideOut(time.Minute), volume.RideOut(2 * time.Minute)
	for name, test := range map[string]struct {
		before volume.RideOut
		given  *volume.RideOut
		want   volume.RideOut
	}{
		"for ever":    {volume.Forever, nil, volume.Forever},
		"an hour":     {hour, nil, hour},
		"a minute":    {minute, nil, byDefault},
		"no queueing": {0, nil, byDefault},
		"asked":       {volume.Forever, new(minute), minute},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				device := w.byHand(p1, p2)
				w.AdminQueues(disk(0).WWID, test.before)

				status, err := w.lund.Adopt(context.Background(), volume.Adoption{Name: "db", Device: device, RideOut: test.given, Timeout: time.Minute})

				w.ok(err)
				w.check(status.RideOut == test.want, "ride_out is %s, want %s", status.RideOut, test.want)
			})
		})
	}
}

func TestAdoptedSessionLastsWhileAnythingNeedsIt(t *testing.T) {
	for name, need := range map[string]func(*world){
		"another disk":        func(w *world) { w.AdminScan(iqn, 1) },
		"a tape":              func(w *world) { w.AddTape(w.sessions()[0]) },
		"an attach under way": (*world).awaitMissingLUN,
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.ok(w.adopt("db", w.byHand(p1)))
				need(w)
				w.ok(w.detach("db"))
				w.check(len(w.sessions()) == 1 && w.Count("Logout") == 0 && w.mapOf(0) == nil, "the host has %v", w.Contents())
			})
		})
	}
}

// awaitMissingLUN declares a volume that borrows the session at p1, and never has a disk. Its
// credentials keep it from sharing a claim with one that has none.
func (w *world) awaitMissingLUN() {
	waiting := spec(9, p1)
	waiting.CHAP = oldCHAP
	w.lund.Declare(context.Background(), volume.Declarations{Specs: []volume.Spec{waiting}})
	time.Sleep(time.Second)
}

func TestAdoptionOfADiskWithNoMap(t *testing.T) {
	for name, c := range map[string]struct {
		portals      []volume.Portal
		used, mapped bool
	}{"idle": {[]volume.Portal{p1, p2}, false, true}, "in use": {[]volume.Portal{p1}, true, false}} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				for _, portal := range c.portals {
					w.AdminLogin(iqn, portal, 0)
				}
				name := w.diskAt(p1, 0).Name
				if c.used {
					w.Use(name, "a database")
				}
				w.ok(w.adopt("db", name))
				w.becomes(time.Minute, "db", volume.Healthy, len(c.portals))
				w.check((w.device("db") != name) == c.mapped, "the device is %s", w.device("db"))
				w.settle()
				w.check(w.status("db").RideOutInForce == "forever", "it rides out %s", w.status("db").RideOutInForce)
			})
		})
	}
}

func TestAdoptionKeepsTheIfacesIfTheyFit(t *testing.T) {
	for name, c := range map[string]struct {
		logins map[string][]volume.Portal
		want   []string
	}{
		"each to all": {map[string][]volume.Portal{"eth1": {p1, p2}, "eth2": {p1, p2}}, []string{"eth1", "eth2"}},
		"each to one": {map[string][]volume.Portal{"eth1": {p1}, "eth2": {p2}}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				for _, iface := range []string{"eth1", "eth2"} {
					for _, portal := range c.logins[iface] {
						w.AdminLoginBy(iface, iqn, portal, 0)
					}
				}
				w.ok(w.adopt("db", w.mapByHand()))
				w.becomes(0, "db", volume.Healthy, len(w.sessions()))
				w.check(slices.Equal(w.stored()[0].Spec.Interfaces, c.want) && w.Count("Login") == 0, "the spec is %+v", w.stored()[0].Spec)
			})
		})
	}
}

func TestRefusedAdoptionChangesNothing(t *testing.T) {
	for words, c := range map[string]struct {
		kind    volume.Kind
		prepare func(*world) string
	}{
		"neither an iSCSI disk": {volume.NotFound, func(w *world) string {
			w.byHand(p1)
			return "/dev/vda"
		}},
		"neither one to each": {volume.Unsupported, func(w *world) string { return w.byHand(p1, p1) }},
		"not iSCSI": {volume.Unsupported, func(w *world) string {
			defer w.AddFibreChannelPath(disk(0).WWID)
			return w.byHand(p1)
		}},
		"different credentials": {volume.Unsupported, func(w *world) string {
			w.AdminLogin(iqn, p2, 0)
			w.SetCHAP(iqn, oldCHAP)
			return w.byHand(p1)
		}},
		"need a multipath map": {volume.Busy, func(w *world) string {
			w.AdminLogin(iqn, p1, 0)
			w.AdminLogin(iqn, p2, 0)
			w.Claim(w.diskAt(p1, 0).Name)
			return disk(0).WWID
		}},
		"gave up": {volume.Unreachable, func(w *world) string {
			device := w.byHand(p1, p2)
			w.setAll(array.Silent)
			return device
		}},
	} {
		t.Run(words, func(t *testing.T) {
			inWorld(t, func(w *world) {
				device := c.prepare(w)
				before := w.Contents()
				w.fails(w.adopt("db", device), c.kind, words)
				w.holds(before)
				w.check(len(w.stored()) == 0, "a record is left")
			})
		})
	}
}

func TestFailedAdoptionKeepsASessionThatHasLostItsDisk(t *testing.T) {
	inWorld(t, func(w *world) {
		device := w.byHand(p1)
		w.SetLUN(iqn, 0, disk(7))
		w.fails(w.adopt("db", device), volume.WrongDisk)
		w.check(len(w.sessions()) == 1, "the host has %v", w.Contents())
	})
}

// adoptsAndLeavesNothing adopts LUN 0, which is on p1 and p2, and detaches it again.
func (w *world) adoptsAndLeavesNothing(name string) {
	w.t.Helper()
	before, scans := w.Contents(), w.Count("Scan")
	w.ok(w.adopt(name, w.byHand(p1, p2)))
	w.settle()
	status := w.becomes(0, name, volume.Healthy, 2)
	w.check(w.Count("Scan") == scans && len(w.mapOf(0).Paths) == 2 && status.RideOut == volume.Forever, "it is %+v, on %v", status, w.Contents())
	w.AdminGivesUp()
	w.ok(w.detach(name))
	w.holds(before)
}

func TestAdoptionUnderADormantNameReplacesItsSpec(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p3))
		w.powerCut()
		w.settle()
		w.adoptsAndLeavesNothing("v0")
	})
}

func TestAdoptionBesideLundsOwnSessionsKeepsToTheForeignOnes(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(1, p1, p2))
		w.settle()
		w.adoptsAndLeavesNothing("db")
	})
}

func TestOnlyWhatWasAdoptedIsLundsToRemove(t *testing.T) {
	inWorld(t, func(w *world) {
		w.ok(w.adopt("db", w.byHand(p1)))
		w.AdminLogin(iqn, p2, 0)
		later := w.diskAt(p2, 0)
		w.ok(w.update("db", volume.Change{Portals: &[]volume.Portal{p1, p2}, CHAP: &newCHAP}))
		w.AdminGivesUp()
		w.ok(w.detach("db"))
		w.check(slices.Equal(w.sessions(), []int{later.Session}) && w.diskAt(p2, 0).Instance == later.Instance, "the host has %v", w.Contents())
	})
}

func TestAVolumeThatOnlyBorrowsIsNotAdoptedByHalf(t *testing.T) {
	inWorld(t, func(w *world) {
		device := w.byHand(p1, p2)
		w.attach(spec(0, p1))
		w.fails(w.adopt("v0", device), volume.Conflict, "already volume")
	})
}
