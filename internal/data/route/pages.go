package route

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// mapPageBytes is the size at which a page of the map takes no more routes or spans.
const mapPageBytes = 1 << 20

// Page cuts a response with the whole map down to the page that a request asks for, and returns it.
func Page(response *pb.MapResponse, request *pb.MapRequest) *pb.MapResponse {
	if request.Paged {
		cutPage(response, request.Start, mapPageBytes)
	}
	return response
}

func cutPage(response *pb.MapResponse, start []byte, roomBytes int) {
	routes := response.Routes
	response.Routes = nil
	for _, route := range routes {
		whole := route.Partition
		if bytes.Compare(whole.End, start) <= 0 {
			continue
		}
		if roomBytes <= 0 {
			response.Next = whole.Start
			return
		}
		// A route that begins before the page is continued from the page before.
		part := &pb.Descriptor{Id: whole.Id, Start: whole.Start, End: whole.End, Epoch: whole.Epoch, Replicas: whole.Replicas}
		response.Routes = append(response.Routes, &pb.Route{Partition: part, Leader: route.Leader, Term: route.Term})
		roomBytes -= part.SizeVT() + spanOverheadBytes
		for _, span := range whole.Spans {
			if bytes.Compare(span.End, start) <= 0 {
				continue
			}
			if roomBytes <= 0 && len(part.Spans) > 0 {
				response.Next, response.Continued = span.Start, true
				return
			}
			part.Spans, roomBytes = append(part.Spans, span), roomBytes-span.SizeVT()-spanOverheadBytes
		}
	}
}

// mapCall is the Map method of the Routing or the Forwarding service.
type mapCall func(context.Context, *pb.MapRequest, ...grpc.CallOption) (*pb.MapResponse, error)

// wholeMap asks for all pages of a node's map, and joins them. A partition that changed between
// two pages is left out, since the spans that came for it may be only some of those that it has.
func wholeMap(ctx context.Context, call mapCall) (*pb.MapResponse, error) {
	var routes []*pb.Route
	var begun *pb.Route // has more spans to come
	for start := []byte(nil); ; {
		page, err := call(ctx, &pb.MapRequest{Paged: true, Start: start})
		if err != nil {
			return nil, err
		}
		previous := begun
		begun = nil
		for i, route := range page.Routes {
			if d := route.GetPartition(); bytes.Compare(d.GetStart(), start) < 0 {
				if previous == nil || previous.Partition.GetId() != d.GetId() || previous.Partition.GetEpoch() != d.GetEpoch() {
					continue
				}
				d.Spans = slices.Concat(previous.Partition.Spans, d.Spans)
			}
			if page.Continued && i == len(page.Routes)-1 {
				begun = route
			} else {
				routes = append(routes, route)
			}
		}
		if len(page.Next) == 0 {
			page.Routes = routes
			return page, nil
		}
		if bytes.Compare(page.Next, start) <= 0 {
			return nil, errors.New("it sent pages of its map out of order")
		}
		start = page.Next
	}
}
