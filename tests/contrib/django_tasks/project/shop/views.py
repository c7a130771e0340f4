from django.db import transaction
from django.http import Http404, JsonResponse
from django.urls import path

from shop.models import Order


def place_order(request):
    from shop.tasks import ship

    results = []
    with transaction.atomic():
        order = Order.objects.create(item=request.GET["item"])
        transaction.on_commit(lambda: results.append(ship.enqueue(order.id)))
    return JsonResponse({"order": order.id, "task": results[0].id})


async def ask_for_receipt(request, order_id):
    from shop.tasks import send_receipt

    return JsonResponse({"task": (await send_receipt.aenqueue(order_id)).id})


async def show_task(request, result_id):
    from django.tasks import default_task_backend
    from django.tasks.exceptions import TaskResultDoesNotExist

    try:
        result = await default_task_backend.aget_result(result_id)
    except TaskResultDoesNotExist:
        raise Http404 from None
    value = result.return_value if result.status == "SUCCESSFUL" else None
    return JsonResponse({"status": result.status, "value": value, "attempts": result.attempts})


urlpatterns = [
    path("order", place_order),
    path("receipt/<int:order_id>", ask_for_receipt),
    path("task/<result_id>", show_task),
]
