package fencing

import (
	"slices"
	"testing"
)

// Two host ids that begin with the same four digits.
var (
	hostA = HostTag{0xab, 0xcd, 1}
	hostB = HostTag{0xab, 0xcd, 2}
)

// Hosts of different releases share LUNs, so no field may move and the check may not change.
func TestTheLayoutOfAKeyIsFixed(t *testing.T) {
	key := hostA.key(0x1234)
	if key != 0x6c455e6dac7db234 {
		t.Errorf("the key is %s", key)
	}
	if key>>52 != 0x6c4 || key>>51&1 != 0 || key>>35&0xffff != 0xabcd {
		t.Errorf("an earlier release would misread %s", key)
	}
}

func TestAKeyTellsApartHostsWhoseIDsBeginAlike(t *testing.T) {
	mistaken := 0
	for nonce := range uint16(nonceMask + 1) {
		key := hostA.key(nonce)
		if !key.Bears(hostA) || !key.Parked().Bears(hostA) {
			t.Fatalf("%s does not bear the id of its own host", key)
		}
		if key.Bears(hostB) {
			mistaken++
		}
	}
	// A check of 12 bits lets 2 of 8,192 through, on average.
	if mistaken > 8 {
		t.Errorf("%d keys pass for the other host's", mistaken)
	}
}

func TestAKeyOfAnEarlierReleaseIsMatchedByItsPrefix(t *testing.T) {
	const key = Key(0x6c4<<52 | 0xabcd<<35 | 0x123456789)
	if !key.Bears(hostA) || key.Bears(HostTag{0xab, 0xce}) {
		t.Errorf("%s is not matched by its first four digits", key)
	}
}

func TestNoKeyComesBackWithinFifteenHolders(t *testing.T) {
	for range 2000 {
		holders := []Key{NewKey(hostA, 0)}
		for range 15 {
			key := NewKey(hostA, holders[len(holders)-1].Parked())
			if slices.Contains(holders, key) {
				t.Fatalf("%s follows %v", key, holders)
			}
			holders = append(holders, key)
		}
	}
}

func TestAHostKeepsItsRecentKeysAndTheHolders(t *testing.T) {
	holder := hostA.key(0)
	self := Self{Tag: hostA, Keys: []Key{holder}}
	want := []Key{holder}
	for nonce := uint16(1); nonce <= 20; nonce++ {
		self = self.with(hostA.key(nonce), holder.Parked())
		if nonce > 20-maxRecentKeys {
			want = append(want, hostA.key(nonce))
		}
	}
	if !slices.Equal(self.Keys, want) {
		t.Errorf("it keeps %v, want %v", self.Keys, want)
	}
}
