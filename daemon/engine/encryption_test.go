package engine_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/host/hosttest/upper"
	"github.com/lund-storage/lund/daemon/volume"
)

// Both end in "-secret", which no journal may show.
const firstWords, secondWords volume.Secret = "first-secret", "second-secret"

// encrypted is volume v0 with a passphrase. With a file, it is persistent.
func (w *world) encrypted(passphrase volume.Secret, file string) volume.Spec {
	s := spec(0, p1)
	s.Layers.Encryption = volume.Encryption{On: true, Format: true, Passphrase: volume.Passphrase{Text: passphrase, File: file}}
	s.Persistent, s.Given.PassphraseFile = file != "", file != ""
	if file != "" {
		w.upper.SetFile(file, passphrase)
	}
	return s
}

func (w *world) rotate(to volume.Secret, file string, old volume.Secret) error {
	return w.update("v0", volume.Change{Passphrase: new(w.encrypted(to, file).Layers.Encryption.Passphrase), Rotation: &volume.Rotation{Old: old}})
}

func (w *world) opensWith(want ...volume.Secret) {
	w.t.Helper()
	w.check(slices.Equal(w.upper.Passphrases(), want), "the disk has %d keyslots, and not the %d that it should", len(w.upper.Passphrases()), len(want))
}

func TestAnEncryptedVolumeIsFormattedOnceAndOpensAtBoot(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.encrypted(firstWords, "/first")
		w.attach(s)
		w.attach(s)
		w.restart()
		w.becomes(time.Minute, "v0", volume.Healthy, 1)
		w.check(w.upper.Count("Keyslot") == 0, "a repeat or a restart has derived a key")
		w.powerCut()
		w.becomes(time.Minute, "v0", volume.Healthy, 1)
		w.settle()
		w.check(w.upper.Count("WriteHeader") == 1 && w.upper.Count("Unlock") == 2, "it was not formatted once and unlocked twice")
		w.check(!strings.Contains(string(w.records["v0"]), "-secret"), "the record has the passphrase")
		w.ok(w.detach("v0"))
		w.clean()
	})
}

func TestWhatKeepsADiskFromGettingAHeader(t *testing.T) {
	for name, c := range map[string]struct {
		stage func(*world, *volume.Spec)
		kind  volume.Kind
		words string
	}{
		"a filesystem": {func(w *world, _ *volume.Spec) { w.SetContent(disk(0).WWID, host.Content{FS: volume.Ext4}) }, volume.NotBlank, "holds ext4"},
		"data like that of an interrupted format, which was not lund's": {
			func(w *world, _ *volume.Spec) {
				w.SetContent(disk(0).WWID, host.Content{Unfinished: true, Other: "noise"})
			}, volume.NotBlank, "noise",
		},
		"another passphrase":              {func(w *world, _ *volume.Spec) { w.upper.SetHeader("theirs", secondWords) }, volume.WrongPassphrase, "keyslots"},
		"no permission":                   {func(_ *world, s *volume.Spec) { s.Layers.Encryption.Format = false }, volume.Failed, "give format"},
		"a read-only volume":              {func(_ *world, s *volume.Spec) { s.ReadOnly = true }, volume.Failed, "read-only"},
		"no file to open it with at boot": {func(_ *world, s *volume.Spec) { s.Persistent = true }, volume.InvalidArgs, "passphrase_file"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				s := w.encrypted(firstWords, "")
				c.stage(w, &s)
				w.fails(w.try(s, atLeast(1)), c.kind, c.words)
				w.check(w.upper.Count("WriteHeader") == 0, "it wrote a header")
				w.clean()
			})
		})
	}
}

func TestAHeaderThatHasGoneOrChangedIsNeverReplaced(t *testing.T) {
	for uuid, words := range map[string]string{"": "reads as blank", "another": "but it had"} {
		inWorld(t, func(w *world) {
			w.attach(w.encrypted(firstWords, "/first"))
			w.upper.SetHeader(uuid, firstWords)
			w.powerCut()
			time.Sleep(time.Hour)
			s := w.status("v0")
			w.check(s.Health == volume.HealthFailed && strings.Contains(s.Reason, words) && s.Device == "", "it is %+v", s)
			w.check(w.upper.Count("WriteHeader") == 1, "it wrote another header")
		})
	}
}

func TestACrashAtAnyStepOfTheFirstFormatIsResumed(t *testing.T) {
	attach := func(w *world) error { return w.try(w.encrypted(firstWords, ""), atLeast(1)) }
	killEverywhere(t, func(*world) {}, attach, func(w *world, _ bool) {
		w.ok(attach(w))
		w.opensWith(firstWords)
		w.ok(w.detach("v0"))
		w.clean()
	}, "WriteHeader", "WriteHeader's end", "Unlock")
}

func TestACrashAtAnyStepOfARotationLeavesAVolumeThatOpensAtBoot(t *testing.T) {
	stage := func(w *world) { w.attach(w.encrypted(firstWords, "/first")) }
	rotate := func(w *world) error { return w.rotate(secondWords, "/second", "") }
	killEverywhere(t, stage, rotate, func(w *world, _ bool) {
		w.becomes(time.Minute, "v0", volume.Healthy, 1)
		if w.stored()[0].Spec.Layers.Encryption.Passphrase.File == "/second" {
			w.opensWith(secondWords) // lund has finished it by itself
		}
		w.ok(rotate(w))
		w.opensWith(secondWords)
	}, "AddKeyslot", "RemoveKeyslot")
}

func TestARotationAsksForTheOldPassphraseIfLundLacksIt(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(w.encrypted(firstWords, "/key"))
		w.restart()
		w.fails(w.rotate(secondWords, "/key", ""), volume.WrongPassphrase, "give old_passphrase")
		w.fails(w.rotate(secondWords, "/key", "a guess"), volume.WrongPassphrase, "old_passphrase opens none")
		w.fails(w.rotate(secondWords, "", firstWords), volume.InvalidArgs, "persistent")
		w.opensWith(firstWords)
		w.ok(w.rotate(secondWords, "/key", firstWords))
		w.opensWith(secondWords)
	})
}

func TestARepeatedAttachProvesItsPassphrase(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(w.encrypted(firstWords, ""))
		w.fails(w.try(w.encrypted(secondWords, ""), atLeast(1)), volume.WrongPassphrase)
		w.fails(w.try(w.encrypted(secondWords, "/wrong"), atLeast(1)), volume.WrongPassphrase)
		w.fails(w.try(spec(0, p1), atLeast(1)), volume.Conflict, "encrypted")
		w.check(w.stored()[0].Spec.Layers.Encryption.Passphrase.File == "", "the record names a file that does not open the disk")

		s := w.encrypted(firstWords, "/right")
		s.Given.Persistent = true
		w.attach(s)
		w.powerCut()
		w.becomes(time.Minute, "v0", volume.Healthy, 1)
	})
}

func TestAMissingPassphraseFileShowsAndIsPickedUpAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(w.encrypted(firstWords, "/first"))
		w.upper.SetFile("/first", "")
		w.ok(w.lund.Repair("v0"))
		s := w.becomes(time.Minute, "v0", volume.Degraded, 1)
		w.check(strings.Contains(s.Reason, "would not open it at boot"), "the reason is %q", s.Reason)
		w.powerCut()
		time.Sleep(time.Hour)
		s = w.status("v0")
		w.check(s.Health == volume.HealthFailed && strings.Contains(s.Reason, "/first"), "it is %+v", s)
		w.upper.SetFile("/first", firstWords)
		w.becomes(time.Minute, "v0", volume.Healthy, 1)
	})
}

func TestAnEncryptedVolumeGrowsWithoutItsPassphrase(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(w.encrypted(firstWords, ""))
		w.restart()
		grown := disk(0)
		grown.Size *= 2
		w.SetLUN(iqn, 0, grown)
		size, err := w.resize("v0")
		w.check(err == nil && size == grown.Size, "it has %d bytes: %v", size, err)
	})
}

func TestAHeaderThatAppearsWhileAFormatWaitsItsTurnStays(t *testing.T) {
	inWorld(t, func(w *world) {
		result := w.meanwhile(func() error { return w.try(w.encrypted(firstWords, ""), atLeast(1)) })
		time.Sleep(upper.TurnTime / 2)
		w.upper.SetHeader("another host's", secondWords)
		w.fails(<-result, volume.Conflict, "another host")
		w.opensWith(secondWords)
	})
}

func TestAFailedUpdateNeverBringsTheOldPassphraseFileBack(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(w.encrypted(firstWords, "/first"))
		w.SetPortal(p2, array.Silent)
		moved := volume.Change{Portals: &[]volume.Portal{p2}}
		both := moved
		both.Passphrase, both.Rotation = &volume.Passphrase{Text: secondWords, File: "/second"}, new(volume.Rotation)
		w.fails(w.update("v0", both), volume.InvalidArgs, "separate updates")

		w.meanwhile(func() error { return w.update("v0", moved) })
		w.meanwhile(func() error { return w.rotate(secondWords, "/second", "") })
		time.Sleep(30 * time.Second)
		w.opensWith(secondWords)
		w.powerCut()
		w.becomes(time.Minute, "v0", volume.Healthy, 1)
	})
}

func TestARotationSparesAnotherPassphraseThatAnAttachHasGiven(t *testing.T) {
	const recovery volume.Secret = "recovery-secret"
	for _, file := range []string{"", "/first"} {
		inWorld(t, func(w *world) {
			w.attach(w.encrypted(firstWords, file))
			w.ok(w.upper.Add(w.eye.Drivers(), nil).Encryption.AddKeyslot(context.Background(), "", firstWords, recovery))
			w.attach(w.encrypted(recovery, ""))
			w.ok(w.rotate(secondWords, "/second", ""))
			w.opensWith(recovery, secondWords)
		})
	}
}

func TestARotationThatHasLostItsOldPassphraseDoesNotSucceed(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(w.encrypted(firstWords, ""))
		w.locked(func() { w.killAt = func(changes []string) bool { return slices.Contains(changes, "RemoveKeyslot") } })
		w.check(w.rotate(secondWords, "/second", "") != nil, "a dead lund has succeeded")
		w.restart()

		s := w.becomes(time.Minute, "v0", volume.Degraded, 1)
		w.check(strings.Contains(s.Reason, "old passphrase may still open it"), "the reason is %q", s.Reason)
		w.fails(w.rotate(secondWords, "/second", ""), volume.WrongPassphrase, "old_passphrase")
		w.fails(w.rotate(secondWords, "/second", "a guess"), volume.WrongPassphrase, "old_passphrase opens none")
		w.fails(w.rotate("third-secret", "/third", secondWords), volume.Conflict, "earlier change")
		w.ok(w.rotate(secondWords, "/second", firstWords))
		w.opensWith(secondWords)
		w.becomes(time.Minute, "v0", volume.Healthy, 1)
	})
}

func TestARotationThatACrashCutShortIsNotTakenForDone(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(w.encrypted(firstWords, ""))
		w.locked(func() {
			w.killAt = func(changes []string) bool { return slices.Contains(changes[:len(changes)-1], "AddKeyslot") }
		})
		w.check(w.rotate(secondWords, "", "") != nil, "a dead lund has succeeded")
		w.restart()
		w.opensWith(firstWords, secondWords)

		w.fails(w.rotate(secondWords, "", ""), volume.WrongPassphrase, "give old_passphrase")

		w.ok(w.rotate(secondWords, "", firstWords))
		w.ok(w.rotate(secondWords, "", firstWords))
		w.opensWith(secondWords)
	})
}

func TestARepeatedRotationSparesAPassphraseForRecovery(t *testing.T) {
	const recovery volume.Secret = "recovery-secret"
	for _, file := range []string{"", "/second"} {
		inWorld(t, func(w *world) {
			w.attach(w.encrypted(firstWords, ""))
			w.ok(w.upper.Add(w.eye.Drivers(), nil).Encryption.AddKeyslot(context.Background(), "", firstWords, recovery))
			w.ok(w.rotate(secondWords, file, ""))
			w.restart()
			w.attach(w.encrypted(recovery, ""))

			w.ok(w.rotate(secondWords, file, ""))

			w.opensWith(recovery, secondWords)
		})
	}
}

func TestARepairFindsThatAnotherHostHasChangedThePassphrase(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(w.encrypted(firstWords, "/first"))
		w.upper.SetHeader(w.stored()[0].LUKS.UUID, secondWords)

		w.ok(w.lund.Repair("v0"))

		s := w.becomes(time.Minute, "v0", volume.Degraded, 1)
		w.check(strings.Contains(s.Reason, "would not open it at boot"), "the reason is %q", s.Reason)
	})
}
