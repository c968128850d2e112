package rpc

import (
	"fmt"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/internal/operation"
)

const (
	errorDomain = "heatsink"
	// maxErrorBytes bounds the message of an error. It travels twice in the call's trailers, and
	// escaped. Most gRPC libraries turn trailers above 8 KiB into RESOURCE_EXHAUSTED, which would
	// tell the caller that nothing was applied.
	maxErrorBytes = 1 << 10
)

// Failure is an error of the public API.
type Failure struct {
	Code codes.Code
	// Reason and Metadata go into its ErrorInfo.
	Reason   string
	Metadata map[string]string
	Message  string
	// RetryAfter goes into a RetryInfo, if the code is RESOURCE_EXHAUSTED.
	RetryAfter time.Duration
}

// Err returns the failure as a gRPC error.
func (f Failure) Err() error {
	details := []protoadapt.MessageV1{&errdetails.ErrorInfo{Domain: errorDomain, Reason: f.Reason, Metadata: f.Metadata}}
	if f.Code == codes.ResourceExhausted {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(f.RetryAfter)})
	}
	plain := status.New(f.Code, Shorten(f.Message, maxErrorBytes))
	if detailed, err := plain.WithDetails(details...); err == nil {
		return detailed.Err()
	}
	return plain.Err()
}

// ErrorInfo returns the ErrorInfo of a gRPC error, or nil if it has none.
func ErrorInfo(err error) *errdetails.ErrorInfo {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info
		}
	}
	return nil
}

// Invalid returns the gRPC error for a request that is refused as it stands.
func Invalid(format string, args ...any) error {
	return Failure{Code: codes.InvalidArgument, Reason: "INVALID_ARGUMENT", Message: fmt.Sprintf(format, args...)}.Err()
}

// Busy returns the gRPC error for a call that was not applied because a queue or a budget was full.
func Busy(message string) error {
	return Failure{Code: codes.ResourceExhausted, Reason: "BUSY", Message: message, RetryAfter: operation.BusyRetry}.Err()
}

// Shorten returns a message as valid UTF-8 of at most maxBytes, ending in dots if it was cut.
func Shorten(message string, maxBytes int) string {
	const dots = "..."
	switch {
	case len(message) <= maxBytes:
		return strings.ToValidUTF8(message, "?")
	case maxBytes < len(dots):
		return ""
	}
	return strings.ToValidUTF8(message[:maxBytes-len(dots)], "") + dots
}
