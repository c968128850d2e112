package reason

// These clauses say why a step cannot start yet.
const (
	JustFailed   Fixed = "the last attempt failed a moment ago"
	TooManySteps Fixed = "as many steps are running as the cluster allows at once"
	NodesBusy    Fixed = "its nodes are busy with other steps"
	NodesCopying Fixed = "its nodes are busy copying other replicas"
)

// StepWaits is a note on a partition whose next step cannot start yet.
type StepWaits struct {
	Action  string
	Because Reason
}

func (StepWaits) template() string { return "Its next step, {Action}, has to wait: {Because}." }

// Setting is a clause that names the setting that holds a remedy back.
type Setting struct{ Name, Value string }

func (Setting) template() string { return "{Name} is set to {Value}" }

// NotDone is the reason of a step that was only observed.
type NotDone struct{ Planned, Because Reason }

func (NotDone) template() string { return "{Planned} Not done, because {Because}." }
