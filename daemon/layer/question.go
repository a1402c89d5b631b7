package layer

// Question is something that a caller has asked of a layer, and waits for.
type Question struct {
	Answer func() error // nil for yes, NotYet, or the refusal
	Drop   func()       // tells the layer that the caller has gone
}

// Questions are those of one call.
type Questions []Question

// Answer returns the first refusal, or else NotYet while any answer is missing.
func (q Questions) Answer() (pending error) {
	for _, question := range q {
		err := question.Answer()
		if err != nil && !IsNotYet(err) {
			return err
		}
		if pending == nil {
			pending = err
		}
	}
	return pending
}

// Drop drops them all.
func (q Questions) Drop() {
	for _, question := range q {
		question.Drop()
	}
}
